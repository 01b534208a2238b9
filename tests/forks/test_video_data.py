"""The readers of TSN, C3D, video-caffe and LRCN."""

import gc
import threading
from pathlib import Path
from random import Random

import cv2
import numpy as np
import pytest

import mpicaffe as caffe
from mpicaffe.errors import UserError
from mpicaffe.forks.tsn.crops import crop_sizes, draw_crop
from mpicaffe.formats import schema
from mpicaffe.solvers.coverage import make_exact
from tests.support import gpu_checks
from tests.support.cases import layer, learned
from tests.support.data_files import batches
from tests.support.databases import write_lmdb
from tests.support.gpu_fixtures import needs_compiler, stand_in  # noqa: F401
from tests.support.nets import make_net, write_job
from tests.support.processes import run
from tests.support.results import assert_close, assert_same_bits, saved

PIXELS = np.random.default_rng(0).integers(0, 256, (2, 13, 12, 16, 3), np.uint8)  # videos, frames
RGB = "modality: RGB"
IMAGES = "use_image: true"


def write_frames(pattern, pixels=PIXELS):
    """As PNGs, whatever their names, so that the values stay exact."""
    for video, frames in enumerate(pixels):
        Path(f"v{video}").mkdir(exist_ok=True)
        for number, frame in enumerate(frames[1:], 1):
            Path(f"v{video}", pattern % number).write_bytes(cv2.imencode(".png", frame)[1])


def write_video():
    """Frame n, counted from 0, is grey of 20 n."""
    writer = cv2.VideoWriter("v.avi", cv2.VideoWriter_fourcc(*"MJPG"), 10, (16, 16))
    for number in range(10):
        writer.write(np.full((16, 16, 3), 20 * number, np.uint8))
    writer.release()


def frame_numbers(net, count=1):
    return (batches(net, count)[:, :, 0, :, 0, 0] / 20).round().astype(int).reshape(count, -1)


def reader(lines, options, transform="", dialect=""):
    Path("list.txt").write_text(lines)
    options = (
        f'video_data_param {{ source: "list.txt" {options} }} transform_param {{ {transform} }}'
    )
    return layer("VideoData", "", "data label", options + f' dialect: "{dialect}"' * bool(dialect))


def write_mean(mean):
    Path("mean").write_bytes(caffe.io.array_to_blobproto(mean).SerializeToString())


def test_tsn_tests_on_the_middle_of_each_segment():
    write_frames("image_%04d.jpg")
    options = f"{RGB} num_segments: 3 new_length: 2 batch_size: 2"
    text = reader("v0 12 5\nv1 5 7", options, "crop_size: 8 mean_value: [1, 2, 3] scale: 2")
    net = make_net(text, phase=schema.TEST)
    # The second video is too short for its segments.
    frames = np.stack([PIXELS[0, [2, 3, 6, 7, 10, 11]], PIXELS[1, [1, 2] * 3]])
    expected = 2 * (frames[:, :, 2:10, 4:12] - np.array([1, 2, 3])).transpose(0, 1, 4, 2, 3)
    assert np.array_equal(batches(net, 1)[0], expected.reshape(2, 18, 8, 8))
    assert net.blobs["label"].data.tolist() == [[[[5]]], [[[7]]]]


def test_an_exact_test_ends_with_a_short_batch_of_clips():
    write_frames("image_%04d.jpg")
    text = reader("v0 12 5\nv1 5 7\nv0 12 9", f"{RGB} new_length: 1 batch_size: 2")
    make_exact(net := make_net(text, phase=schema.TEST, round_size=1))
    found = [batches(net, 1, "label").ravel().tolist() for _ in range(3)]
    assert found == [[5, 7], [9], [5, 7]]


def test_tsn_trains_on_any_frames_of_each_segment():
    write_frames("image_%04d.jpg", np.arange(13, dtype=np.uint8).reshape(1, -1, 1, 1, 1))
    options = f"{RGB} grayscale: true num_segments: 3 new_length: 2 batch_size: 60"
    numbers = batches(make_net(reader("v0 12 0", options)), 1).reshape(60, 3, 2)
    assert [set(starts) for starts in numbers[..., 0].T] == [{1, 2, 3}, {5, 6, 7}, {9, 10, 11}]
    assert np.array_equal(numbers[..., 1], numbers[..., 0] + 1)


def test_a_mirror_turns_round_the_sideways_flow():
    write_frames("flow_x_%04d.jpg", PIXELS[..., 0])
    write_frames("flow_y_%04d.jpg", PIXELS[..., 1])
    text = reader(
        "v0 2 0", "num_segments: 1 new_length: 2 batch_size: 16", "mirror: true is_flow: true"
    )
    plain = PIXELS[0, 1:3, ..., :2].transpose(0, 3, 1, 2).reshape(4, 12, 16).astype(np.float32)
    mirrored = plain[..., ::-1].copy()
    mirrored[::2] = 255 - mirrored[::2]
    found = {clip.tobytes() for clip in batches(make_net(text), 1)[0]}
    assert found == {plain.tobytes(), mirrored.tobytes()}


def test_tsns_crops_have_the_forks_sizes_and_places():
    options = schema.TransformationParameter(crop_size=224, fix_crop=True)
    sizes = [256, 224, 192, 168]
    pairs = {(a, b) for a in sizes for b in sizes if abs(sizes.index(a) - sizes.index(b)) < 2}
    assert set(crop_sizes(options, 256)) == pairs and (224, 224) in crop_sizes(options, 258)

    def corners():
        return {draw_crop(options, 256, 343, Random(seed))[:2] for seed in range(200)}

    five = {(0, 0), (0, 116), (32, 0), (32, 116), (16, 58)}
    assert corners() == five
    options.more_fix_crop = True
    edges, quarters = (
        {(0, 58), (32, 58), (16, 0), (16, 116)},
        {(8, 29), (8, 87), (24, 29), (24, 87)},
    )
    assert corners() == five | edges | quarters


def test_a_multi_scale_crop_is_resized_and_takes_the_means_top_left():
    write_frames("image_%04d.jpg")
    write_mean(mean := PIXELS[1, :1].transpose(0, 3, 1, 2).astype(float))
    transform = 'crop_size: 8 multi_scale: true scale_ratios: 1 fix_crop: true mean_file: "mean"'
    found = batches(make_net(reader("v0 1 0", f"{RGB} batch_size: 30", transform)), 1)[0]
    crops = [cv2.resize(PIXELS[0, 1, :, left : left + 12], (8, 8)) for left in (0, 2, 4)]
    expected = np.float32(np.transpose(crops, (0, 3, 1, 2)) - mean[..., :8, :8])
    assert {clip.tobytes() for clip in found} == {clip.tobytes() for clip in expected}


def check_c3d_clips(build):
    write_frames("%06d.jpg")
    write_mean(mean := np.random.default_rng(1).random((1, 3, 3, 12, 16)))
    options = f"{IMAGES} new_length: 3 sampling_rate: 2 batch_size: 8"
    net = build(reader("v1/ 4 9", options, 'crop_size: 11 mirror: true mean_file: "mean"'))
    whole = PIXELS[1, [4, 6, 8]].transpose(3, 0, 1, 2) - mean[0]
    views = np.lib.stride_tricks.sliding_window_view(whole, (3, 3, 11, 11)).reshape(
        -1, 3, 3, 11, 11
    )
    views = np.concatenate([views, views[..., ::-1]])
    errors = np.abs(batches(net, 1)[0][:, None] - views).max((2, 3, 4, 5))
    assert errors.min(1).max() < 1e-4 and len(set(errors.argmin(1))) > 4
    assert net.blobs["label"].data.tolist() == [9] * 8


@pytest.mark.parametrize("engine", ["tuned", "reference"])
def test_c3d_crops_and_mirrors_a_clip_as_one(engine):
    check_c3d_clips(lambda text: make_net(text, engine))


@needs_compiler
def test_clips_reach_a_device():
    check_c3d_clips(lambda text: gpu_checks.build(text, gpu_checks.engine("float32")))


def test_c3d_reads_video_files_and_several_labels():
    write_video()
    options = "new_length: 3 sampling_rate: 2 use_multiple_label: true num_of_labels: 4"
    net = make_net(reader("v.avi 3 0,2", options))
    assert frame_numbers(net).tolist() == [[3, 5, 7]]
    assert net.blobs["label"].data.tolist() == [[1, 0, 1, 0]]
    jitter = "use_temporal_jitter: true use_sampling_rate_jitter: true max_sampling_rate: 2"
    found = frame_numbers(make_net(reader("v.avi 1", f"new_length: 4 {jitter}")), 80)
    steps = {(first, 1) for first in range(7)} | {(first, 2) for first in range(3)}
    assert {(row[0], row[1] - row[0]) for row in found} == steps


def test_video_caffe_reads_folders_and_video_files():
    write_frames("image_%04d.jpg")
    write_mean(mean := np.random.default_rng(1).random((1, 3, 12, 16)))
    net = make_net(reader("v1 4 0", "new_length: 2", 'mean_file: "mean"', "videocaffe"))
    assert_close(
        batches(net, 1)[0, 0], (PIXELS[1, 4:6].transpose(0, 3, 1, 2) - mean).swapaxes(0, 1)
    )
    write_video()
    text = reader("v.avi 1 0\nv.avi 5 0", "new_length: 3 is_color: false", dialect="videocaffe")
    assert frame_numbers(make_net(text), 2).tolist() == [[0, 1, 2], [3, 4, 5]]


def test_the_nets_other_layers_tell_whose_reader_it_is():
    write_frames("image_%04d.jpg")
    text = reader("v0 1 0", "new_length: 2")
    with pytest.raises(UserError, match="--dialect c3d or --dialect tsn or --dialect videocaffe"):
        make_net(text)
    text += layer("NdPooling", "data", "y", "pooling_param { global_pooling: true }")
    assert make_net(text).nodes[0].layer.param.dialect == "videocaffe"


def test_dropping_the_net_ends_its_thread():
    write_frames("%06d.jpg")
    before = set(threading.enumerate())
    net = make_net(reader("v0 1 0", IMAGES))
    net.forward()
    (thread,) = (each for each in set(threading.enumerate()) - before if each.name == "prefetch")
    del net
    gc.collect()
    thread.join(30)
    assert not thread.is_alive()


@pytest.mark.parametrize(
    ("lines", "options", "transform", "cause"),
    [
        ("", RGB, "", "list.txt: names no videos"),
        ("v0 1 0\nv1 7", RGB, "", "list.txt:2: expected a path, a count of frames and a label"),
        (
            "v0 1 0\nv1 12 0",
            f"{IMAGES} new_length: 2 batch_size: 2",
            "",
            r"list.txt:2: .*000013.jpg",
        ),
        ("v0 1 0", IMAGES, "crop_size: 13", "are 12x16, which is smaller than crop_size"),
        ("v0 1 0", "use_image: false", "", "is a folder, which needs use_image"),
        ("v0 1 4", "use_multiple_label: true num_of_labels: 4", "", "the labels 0 to 3"),
        ("v0 3 0", f"{IMAGES} use_temporal_jitter: true new_length: 4", "", "has 3 frames"),
        ("v0 1 0", 'name_pattern: "%05d.jpg"', "", "FLOW, name_pattern needs a %c"),
        ("v0 1 0", RGB, "scale_ratios: 1.5", "at most 1"),
    ],
)
def test_bad_input_is_refused(lines, options, transform, cause):
    write_frames("%06d.jpg")
    with pytest.raises(UserError, match=cause):
        make_net(reader(lines, options, transform)).forward()


@pytest.mark.slow
def test_two_ranks_and_a_resume_give_what_one_process_does():
    write_frames("image_%04d.jpg")
    transform = "crop_size: 8 mirror: true multi_scale: true fix_crop: true scale: 0.01"
    write_job(
        'net: "net.prototxt" lr_policy: "fixed" base_lr: 0.01 max_iter: 8 snapshot: 3 '
        "random_seed: 1 solver_mode: CPU device_id: [0, 1]",
        reader("v0 12 0\nv1 12 1\nv1 9 2", f"{RGB} num_segments: 2 shuffle: true", transform)
        + learned("InnerProduct", "data", "local", 4)
        + layer("Gather", "local label", "all all_labels")
        + learned("InnerProduct", "all", "score", 3)
        + layer("SoftmaxWithLoss", "score all_labels", "loss"),
    )
    run("train", "solver.prototxt", "--set=batch_size=2", "--set=snapshot_prefix=one")
    run("train", "solver.prototxt", "--set=snapshot_prefix=two", ranks=2)
    resume = "--snapshot=two_iter_3.solverstate.h5", "--set=snapshot_prefix=again"
    run("train", "solver.prototxt", *resume, ranks=2)
    expected = saved("two_iter_8.caffemodel.h5")
    assert_same_bits(saved("again_iter_8.caffemodel.h5"), expected)
    for key, array in saved("one_iter_8.caffemodel.h5").items():
        assert_close(expected[key], array, 1e-5, key)


def test_lrcn_turns_round_the_third_channel_of_a_mirrored_record():
    plain = PIXELS[0, 0].transpose(2, 0, 1)
    write_lmdb("db", [caffe.io.array_to_datum(plain, 0).SerializeToString()])
    options = 'data_param { source: "db" backend: LMDB batch_size: 16 }'
    net = make_net(
        layer("Data", "", "data", options + "transform_param { mirror: true flow: true }")
    )
    mirrored = np.stack([*plain[:2], 255 - plain[2]])[..., ::-1]
    found = {image.astype(np.uint8).tobytes() for image in batches(net, 1)[0]}
    assert found == {plain.tobytes(), mirrored.tobytes()}


@pytest.mark.parametrize(
    ("least", "size"), [((14, 14), (14, 19)), ((9, 22), (17, 22)), ((9, 9), (12, 16))]
)
def test_lrcn_enlarges_small_images(least, size, caplog):
    write_frames("%d.png")
    Path("list.txt").write_text("v0/1.png 0")
    options = 'image_data_param {{ source: "list.txt" min_height: {} min_width: {} }}'.format(
        *least
    )
    net = make_net(layer("ImageData", "", "data", options + "transform_param { flow: true }"))
    expected = cv2.resize(PIXELS[0, 1], size[::-1]).transpose(2, 0, 1)
    assert np.array_equal(batches(net, 1)[0, 0], expected) and "flow is ignored" in caplog.text


def test_lrcns_pycaffe_mirrors_flow():
    image = np.float32([[[0.25, 0.5], [1, 0]]])
    assert caffe.io.flip_image(image, 1, True).tolist() == [[[0, 0], [0.75, 0.5]]]
    assert caffe.io.oversample([image], (1, 2), flow=True)[9].tolist() == [[[0, 0], [0.75, 0.5]]]
    transformer = caffe.io.Transformer({"data": (1, 2, 1, 2)})
    transformer.set_is_flow("data", True)
    assert transformer.is_flow == {"data": True}
