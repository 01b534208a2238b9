"""AnnotatedData and its augmentation."""

import re
from pathlib import Path
from random import Random

import cv2
import numpy as np
import pytest
from google.protobuf import text_format

from mpicaffe.errors import UserError
from mpicaffe.forks.ssd.augment.pipeline import Augmentation
from mpicaffe.forks.ssd.augment.scene import Scene
from mpicaffe.formats import schema
from tests.support import annotated_cases as cases
from tests.support.annotated_cases import data_layer, record
from tests.support.cases import layer, learned
from tests.support.databases import datum, write_lmdb
from tests.support.nets import make_net, write_job
from tests.support.processes import run
from tests.support.results import assert_close, assert_same_bits, recorded, saved
from tests.support.tool_cases import call

RECIPE = f"{cases.RANDOM['recipe'][0]} {cases.DISTORT} scale: 0.01"
IMAGE, BOX = np.zeros((8, 8, 3), np.uint8), (0.1, 0.2, 0.6, 0.7)


@pytest.fixture
def db(folder):
    cases.write_set()
    call("convert_annoset", *cases.CONVERSIONS["encoded"].split(), "db")


def batches(text, count=1, **options):
    net, results = make_net(text, **options), []
    for _ in range(count):
        net.forward()
        results.append([np.array(net.blobs[top].data) for top in ("data", "label")])
    return results


def detector(batch, classes=4, options=cases.SAMPLERS, transform=RECIPE):
    text = data_layer(transform, options, batch=batch, data="shuffle: true")
    for name, outputs in ("codes", 4), ("scores", classes):
        text += learned("Convolution", "data", f"{name}_map", outputs, "kernel_size: 6 stride: 6")
        text += layer("Permute", f"{name}_map", name, "permute_param { order: [0, 2, 3, 1] }")
    text += layer("PriorBox", "codes_map data", "priors", "prior_box_param { min_size: 10 }")
    options = f"multibox_loss_param {{ num_classes: {classes} }}"
    return text + layer("MultiBoxLoss", "codes scores priors label", "loss", options)


@pytest.mark.parametrize("name", cases.FIXED)
def test_images_and_boxes_are_the_fork_s(name, db):
    expected = recorded("annotated.npz", f"{name}/")
    found = batches(data_layer(cases.FIXED[name]), len(cases.SIZES), phase=schema.TEST)
    for index, (top, tolerance) in enumerate([("data", 1), ("label", 1e-6)]):
        arrays = [tops[index] for tops in found]
        assert [list(array.shape) for array in arrays] == expected[f"{top}_shapes"].tolist()
        values = np.concatenate([array.ravel() for array in arrays])
        np.testing.assert_allclose(values, expected[top], atol=tolerance)


@pytest.mark.parametrize("name", cases.RANDOM)
def test_random_steps_have_the_fork_s_distribution(name, folder):
    cases.write_flat_database()
    ((data, labels),) = batches(data_layer(*cases.RANDOM[name], batch=1000, data="prefetch: 1"))
    found, expected = cases.statistics(data, labels), recorded("annotated.npz")[f"random/{name}"]
    # The fork's JPEG moves colours, and its boxes are up to a pixel from their objects.
    slack = np.array([1.5] * 3 + [0.02] + [0.003] * 6)
    distances = np.abs(found - expected).mean(axis=1)
    assert (distances < 0.08 * expected.std(axis=1) + slack).all(), distances


@pytest.mark.parametrize(
    "field", ["color_jitter_param { hue: 0.4 }", "erasing_param { prob: 1 }", "std_value: 2"]
)
def test_steps_that_move_no_pixel_leave_the_boxes(field, db):
    (plain,), (varied,) = (batches(data_layer(f"{RECIPE} {more}", batch=4)) for more in ("", field))
    assert (plain[0] != varied[0]).any()
    np.testing.assert_array_equal(plain[1], varied[1])


@pytest.mark.parametrize("mode", ["WARP", "FIT_LARGE_SIZE_AND_PAD"])
def test_boxes_stay_on_their_objects(mode, folder):
    image = np.zeros((100, 150, 3), np.uint8)
    image[20:70, 30:75] = 255
    write_lmdb("db", [record(image, [(1, 0.2, 0.2, 0.5, 0.7)])])
    resize = f"resize_param {{ height: 50 width: 60 resize_mode: {mode} interp_mode: AREA }}"
    transform = f"{resize} {cases.EXPAND} mirror: true crop_size: 48"
    ((data, labels),) = batches(data_layer(transform, cases.SAMPLERS, batch=100))
    assert labels.shape[2] > 70
    for item, _, _, *box, _ in labels[0, 0]:
        rows, columns = np.nonzero(data[int(item), 0] > 127)
        if min(box[2] - box[0], box[3] - box[1]) * 48 > 3:
            seen = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
            np.testing.assert_allclose(np.multiply(box, 48), seen, atol=1.5)


@pytest.mark.parametrize("method", ["LINEAR", "AREA", "LANCZOS4"])
def test_an_unpainted_canvas_shrinks_like_a_painted_one(method):
    text = f"resize_param {{ height: 50 width: 40 interp_mode: {method} }}"
    resize = Augmentation(text_format.Parse(text, schema.TransformationParameter())).resize
    image = np.random.RandomState(0).randint(256, size=(61, 47, 3), dtype=np.uint8)
    scene, colour = Scene(image, np.empty((0, 7)), (200, 120), 35, 70), np.array([9, 99, 199])
    painted = Scene(scene.paint(colour), scene.objects, scene.size)
    found, expected = (resize(each, colour, Random(0)).image for each in (scene, painted))
    np.testing.assert_array_equal(found, expected)


def test_a_batch_numbers_its_images_and_ranks_share_it(db):
    ((data, labels),) = batches(data_layer(RECIPE, cases.SAMPLERS, batch=8))
    for rank in (0, 1):
        ((part, rows),) = batches(data_layer(RECIPE, cases.SAMPLERS, batch=4), rank=rank, ranks=2)
        np.testing.assert_array_equal(part, data[4 * rank :][:4])
        rows[..., 0] += 4 * rank
        np.testing.assert_array_equal(rows[0, 0], labels[labels[..., 0] // 4 == rank])
    assert not np.array_equal(data[1], data[7])  # one record, in two epochs


@pytest.mark.slow
@pytest.mark.parametrize("ranks", [2, 3])
def test_a_job_resumes_exactly_and_is_one_process_s(ranks, db):
    solver = """net: "net.prototxt" base_lr: 0.01 lr_policy: "fixed" momentum: 0.9 max_iter: 6
    snapshot: 3 random_seed: 1 solver_mode: CPU"""
    write_job(solver, detector(6 // ranks))
    run("train", "solver.prototxt", ranks=ranks)
    whole = saved("solver_iter_6.caffemodel.h5")
    for path in Path().glob("solver_iter_6.*"):
        path.unlink()
    run("train", "solver.prototxt", "--snapshot=solver_iter_3.solverstate.h5", ranks=ranks)
    assert_same_bits(saved("solver_iter_6.caffemodel.h5"), whole)
    write_job(f'{solver} snapshot_prefix: "alone"', detector(6))
    run("train", "solver.prototxt")
    for name, values in saved("alone_iter_6.caffemodel.h5").items():
        assert_close(whole[name], values, what=name)


def test_records_with_one_label_and_raw_records(folder):
    cases.write_set()
    call("convert_annoset", "set/", "classes.txt", "db")
    ((data, labels),) = batches(data_layer(RECIPE, cases.SAMPLERS, batch=6))
    assert data.shape == (6, 3, 24, 24) and labels.tolist() == [0, 1, 2, 0, 1, 2]
    with pytest.raises(UserError, match=r"_1\.bmp': has a label for the whole image"):
        batches(data_layer(RECIPE, "anno_type: BBOX", batch=6))


def test_anno_type_gives_boxes_to_records_without_a_type(folder):
    untyped = schema.AnnotatedDatum.FromString(record(IMAGE, [(2, *BOX)]))
    untyped.ClearField("type")
    write_lmdb("db", [untyped.SerializeToString()])
    ((_, labels),) = batches(data_layer("", "anno_type: BBOX"))
    np.testing.assert_allclose(labels, [[[[0, 2, 0, *BOX, 0]]]])


@pytest.mark.parametrize("kind", ["Data", "ImageData"])
def test_caffe_s_layers_resize_and_filter_too(kind, db, logged):
    transform = f"{cases.FIXED['padded']} noise_param {{ inverse: true }} {cases.DISTORT}"
    call("convert_imageset", "--encoded", "set/", "classes.txt", "plain")
    sources = {
        "Data": 'data_param { source: "plain" backend: LMDB batch_size: 6 }',
        "ImageData": 'image_data_param { source: "classes.txt" root_folder: "set/" batch_size: 6 }',
    }
    options = f"{sources[kind]} transform_param {{ {transform} }}"
    ((data, labels),) = batches(layer(kind, "", "data label", options))
    expected = 255 - recorded("annotated.npz")["padded/data"]
    np.testing.assert_allclose(data.ravel(), expected, atol=1)
    assert labels.tolist() == [0, 1, 2, 0, 1, 2] and "distort_param is ignored" in logged.text


def test_a_video_is_resized(folder):
    writer = cv2.VideoWriter("clip.avi", cv2.VideoWriter_fourcc(*"MJPG"), 5, (32, 16))
    writer.write(np.full((16, 32, 3), 200, np.uint8))
    writer.release()
    options = 'video_data_param { video_type: VIDEO video_file: "clip.avi" }'
    options += f" data_param {{ batch_size: 1 }} transform_param {{ {cases.FIXED['padded']} }}"
    ((data, _),) = batches(layer("VideoData", "", "data label", options))
    np.testing.assert_allclose(data[0, 0, :, 5], [1] * 2 + [200] * 8 + [1] * 2, atol=3)


def test_faceboxes_crops_squares_and_drops_small_faces(folder):
    faces = [(1, 0.45, 0.4, 0.55, 0.6), (2, 0.47, 0.45, 0.53, 0.55)]  # of 20 and of 10 pixels
    write_lmdb("db", [record(np.zeros((100, 200, 3), np.uint8), faces)])
    transform = "resize_param { height: 100 width: 100 } emit_constraint {}"
    text = data_layer(transform, cases.sampler("min_object_coverage: 1", scales=(0.3, 1)), batch=50)
    rows = batches(f'dialect: "faceboxes" {text}')[0][1][0, 0]
    assert set(rows[:, 1]) == {1}
    whole = rows[(rows[:, 3:7] % 1 > 0).all(axis=1)]
    np.testing.assert_allclose(whole[:, 5] - whole[:, 3], whole[:, 6] - whole[:, 4], atol=1e-5)
    assert len(whole) > 10 and set(batches(text)[0][1][0, 0, :, 1]) == {1, 2}


def test_textboxes_draws_among_the_aspect_ratios_that_fit(folder):
    write_lmdb("db", [record(np.zeros((100, 100, 1), np.uint8), [(1, 0.4, 0.4, 0.6, 0.6)])])
    options = cases.sampler(ratio=4, scales=(0.9, 0.9))
    text = data_layer("resize_param { height: 4 width: 4 }", options, batch=100)
    full_width = []
    for dialect in ("ssd", "textboxes"):
        rows = batches(f'dialect: "{dialect}" {text}')[0][1][0, 0]
        full_width.append(np.isclose(rows[:, 5] - rows[:, 3], 0.2).sum())
    assert full_width[0] > 60 and full_width[1] == 0


@pytest.mark.parametrize(
    ("box", "fault"),
    [
        ((0.6, 0.2, 0.1, 0.7), "0.6 0.2 0.1 0.7 ends before it begins"),
        ((0.5, 0.2, 0.5, 0.7), "0.5 0.2 0.5 0.7 has no area"),
        ((3, 4, 6, 7), "3 4 6 7 lies outside the image"),
    ],
)
def test_an_empty_box_is_left_out_with_a_warning(box, fault, folder, logged):
    write_lmdb("db", [record(IMAGE, []), record(IMAGE, [(1, *box), (2, *BOX)])])
    ((_, labels),) = batches(data_layer(batch=2))
    np.testing.assert_allclose(labels, [[[[1, 2, 0, *BOX, 0]]]])
    assert f"db: record '00000001': the box {fault}, and is left out" in logged.text


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (record(IMAGE, [(1, 0, 0, np.nan, 1)]), "the box 0 0 nan 1 is not finite"),
        (record(IMAGE, [(-2, *BOX)]), "has a box with the label -2, which is negative"),
        (record(IMAGE, [(0, *BOX)]), 'has a box with the label 0, .*background_label_id of "loss"'),
        (record(IMAGE, [(4, *BOX)]), 'has a box with the label 4, but num_classes of "loss" is 4'),
        (datum(IMAGE), "is not an AnnotatedDatum"),
        (b"\xff", "is not an AnnotatedDatum"),
    ],
    ids=["nan", "negative", "background", "beyond", "datum", "garbage"],
)
def test_a_bad_record_is_named_by_training_and_by_check(bad, message, folder, logged):
    write_lmdb("db", [record(IMAGE, [(1, *BOX)])] * 40 + [bad, record(IMAGE, [])])
    with pytest.raises(UserError, match=f"db: record '00000040': {message}"):
        batches(detector(42))
    Path("net.prototxt").write_text(detector(1).replace("shuffle: true", ""))
    call("check", "--model=net.prototxt")
    assert re.search(f"db: record '00000040': {message}", logged.text)


def test_the_label_map_is_compared_with_the_records(db, logged):
    Path("few.txt").write_text(cases.label_map(cases.NAMES[:3]))
    batches(data_layer(RECIPE, 'label_map_file: "few.txt"', batch=6))
    assert ".bmp': has a box with the label 3, which few.txt does not name" in logged.text
    batches(data_layer(RECIPE, 'label_map_file: "none.txt"'))
    assert "label_map_file is ignored: there is no file none.txt" in logged.text


@pytest.mark.parametrize(
    ("transform", "options", "message"),
    [
        ("resize_param { height: 4 }", "", "needs a height and a width"),
        ("resize_param { height: 99999 width: 99999 }", "", "is limited to"),
        ("expand_param { max_expand_ratio: 0.5 }", "", "max_expand_ratio must be from 1"),
        ("distort_param { hue_prob: 1 hue_delta: -1 }", "", "needs 0 <= hue_delta"),
        ("distort_param { contrast_prob: 1 contrast_lower: 2 }", "", "contrast_lower <= contrast"),
        ("noise_param { convert_to_lab: true }", "", "convert_to_lab is not supported"),
        ("noise_param { saltpepper: true }", "", "needs a saltpepper_param"),
        ("crop_size: 4 crop_h: 5 crop_w: 5", "", "but not both"),
        ("random_resize_param {}", "", "cannot be combined"),
        ("mean_value: [1, 2]", "", "2 mean_value entries for 3 channel"),
        ("", "batch_sampler { sampler { max_scale: 2 } }", "max_scale <= 1"),
        ("", "batch_sampler { max_trials: 4000000000 }", "max_trials is limited"),
        ("", 'label_map_file: "xml.txt"', "xml.txt: .* LabelMap has no field"),
    ],
)
def test_bad_options_are_refused(transform, options, message, db):
    with pytest.raises(UserError, match=message):
        make_net(data_layer(transform, options))


def test_what_the_fork_does_not_read_is_reported(db, logged):
    transform = "resize_param { prob: 0.5 height: 4 width: 4 height_scale: 3 }"
    make_net(data_layer(transform, cases.RANDOM["coverage"][1]))
    for field in ("prob", "height_scale", "min_object_coverage"):
        assert f"{field} is ignored" in logged.text


def test_the_wrong_layer_for_a_database_is_named(db):
    with pytest.raises(UserError, match='db: has records for a layer of the type "AnnotatedData"'):
        make_net(data_layer(kind="Data"))
    with pytest.raises(UserError, match="convert_annoset makes those"):
        make_net(data_layer(source="train_lmdb"))
