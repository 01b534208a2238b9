"""predict and export_onnx on whole detectors."""

import json
import os
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import pytest

from mpicaffe.errors import UserError
from mpicaffe.formats import binaryproto, schema
from mpicaffe.net.weights import export_weights
from tests.support.annotated_cases import data_layer, label_map, record
from tests.support.cases import inputs, layer, learned
from tests.support.databases import write_lmdb
from tests.support.nets import make_net
from tests.support.tool_cases import call, write_image

SIZES = [(40, 80), (90, 30), (32, 32), (50, 61), (45, 44)]
PATHS = [f"фото/no {index}.png" for index in range(len(SIZES))]
NAMES = ["nothing", "Bär", "猫 cat"]
SCALING = "mean_value: [100, 110, 120] scale: 0.004"
WARP = "resize_param { height: 16 width: 24 }"
PADDED = "resize_param { height: 16 width: 24 resize_mode: FIT_LARGE_SIZE_AND_PAD pad_value: 9 }"
COVERING = "resize_param { height: 16 width: 24 resize_mode: FIT_SMALL_SIZE }"
WINDOWS = "kernel_size: 4 stride: 4"


def ssd(options="", prior="min_size: 4"):
    text = layer("Pooling", "data", "map", "pooling_param { pool: AVE kernel_size: 2 stride: 2 }")
    for name, count in (("codes", 4), ("scores", 3)):
        text += learned("Convolution", "map", f"{name}_map", count, WINDOWS)
        order = "permute_param { order: [0, 2, 3, 1] }"
        text += layer("Permute", f"{name}_map", name, order, name=name)
    text += layer("Sigmoid", "scores", "chances")
    text += layer("PriorBox", "codes_map data", "priors", f"prior_box_param {{ {prior} }}")
    options = f"num_classes: 3 code_type: CENTER_SIZE confidence_threshold: 0.3 {options}"
    options = f"detection_output_param {{ {options} }}"
    return text + layer("DetectionOutput", "codes chances priors", "boxes", options)


def yolo():
    options = "num_classes: 2 num_box: 1 mask_group_num: 1 mask: 0 biases: [5, 4] anchors_scale: 4"
    options = f"yolov3_detection_output_param {{ {options} confidence_threshold: 0.3 }}"
    text = learned("Convolution", "data", "head", 7, WINDOWS)
    return text + layer("Yolov3DetectionOutput", "head", "boxes", options)


JUDGE = layer(
    "DetectionEvaluate", "boxes label", "verdicts", "detection_evaluate_param { num_classes: 3 }"
)


@pytest.fixture(autouse=True)
def images(folder):
    random, records = np.random.RandomState(0), []
    for path, size in zip(PATHS, SIZES, strict=True):
        image = cv2.resize(random.randint(256, size=(4, 4, 3), dtype=np.uint8), size[::-1])
        write_image(path, image)
        records.append(record(image, [(1, 0.1, 0.1, 0.5, 0.5)]))
    write_lmdb("db", records)
    Path("names").write_text(label_map(NAMES), encoding="utf-8")


def prepare(body, transform=WARP, is_fixed=False):
    """Writes a test net and its weights. Returns that net, with a batch of one image."""
    text = data_layer(f"{transform} {SCALING}", 'label_map_file: "names"') + body
    Path("net").write_text(text + JUDGE)
    net, random = make_net(text, phase=schema.TEST), np.random.RandomState(1)
    for node in net.nodes:
        for blob in node.layer.blobs:
            blob.data[...] = 0 if is_fixed else random.normal(0, 0.5, blob.shape)
    binaryproto.write_weights("weights", export_weights(net.name, net.nodes))
    return net


def predict(capsys, *words, model="net"):
    call("predict", model, "weights", *words)
    return [line.split("\t") for line in capsys.readouterr().out.splitlines()]


@pytest.mark.parametrize("body", [ssd(), yolo()], ids=["ssd", "yolo"])
def test_it_prints_the_test_nets_boxes_in_each_images_pixels(body, capsys):
    net, expected = prepare(body), []
    for path, (height, width) in zip(PATHS, SIZES, strict=True):
        net.forward()
        for _, label, score, *box in sorted(net.blobs["boxes"].data[0, 0], key=lambda r: -r[2]):
            if label >= 0:
                expected.append([path, score, label, *np.clip(box, 0, 1) * ([width, height] * 2)])
    lines = predict(capsys, "фото", "--threshold=0.3")
    assert len(lines) == len(expected) > 10
    for line, (path, score, label, *box) in zip(lines, expected, strict=True):
        assert [line[0], line[2], line[7]] == [path, f"{label:.0f}", NAMES[int(label)]]
        assert float(line[1]) == pytest.approx(score, abs=1e-4)
        assert list(map(float, line[3:7])) == pytest.approx(box, abs=0.06)
    confident = [line for line in lines if float(line[1]) > 0.5]
    assert predict(capsys, "фото") == confident != lines
    assert len(predict(capsys, "фото", "--threshold=0.01")) > len(lines)
    best = predict(capsys, *PATHS, "--threshold=0.3", "--top=1")
    assert best == [next(line for line in lines if line[0] == path) for path in PATHS]


@pytest.mark.parametrize(
    "transform",
    [PADDED, COVERING, f"{COVERING} crop_size: 16", f"{WARP} noise_param {{ inverse: true }}", ""],
)
def test_images_are_prepared_as_the_test_net_does(transform, capsys):
    # Tiny boxes at the centre, so that no padding holds one.
    net = prepare(ssd("keep_top_k: 1", "min_size: 1 step: 0.001 offset: 8000"), transform)
    expected = []
    for _ in PATHS:
        net.forward()
        expected.append(net.blobs["boxes"].data[0, 0, 0, 2])
    lines = predict(capsys, *PATHS, "--threshold=0.3")
    scores = {line[0]: float(line[1]) for line in lines}
    assert len(scores) >= 3
    assert scores == pytest.approx({path: expected[PATHS.index(path)] for path in scores}, abs=1e-4)


@pytest.mark.parametrize(
    ("transform", "box"),
    [  # The first prior is the input's pixels 2 to 6, both ways. The image has 40 rows of 80.
        (WARP, [20 / 3, 5, 20, 15]),
        (PADDED, [20 / 3, 0, 20, 40 / 3]),  # 12 rows, below 2 of padding
        (COVERING, [5, 5, 15, 15]),  # 16 rows of 32
        (f"{COVERING} crop_size: 16", [25, 5, 35, 15]),
        ("", [2, 2, 6, 6]),
    ],
)
def test_boxes_are_taken_back_through_the_resize_and_the_crop(transform, box, capsys):
    prepare(ssd(prior="min_size: 4 step: 8"), transform, is_fixed=True)
    line = predict(capsys, PATHS[0], "--threshold=0.4")[0]
    assert list(map(float, line[3:7])) == pytest.approx(box, abs=0.06)


def test_a_deploy_net_needs_none_of_its_jobs_files(capsys):
    prepare(ssd())
    expected = predict(capsys, "фото")
    saving = """save_output_param { output_directory: "results" output_format: "VOC"
        label_map_file: "names" name_size_file: "gone" }"""
    Path("deploy").write_text(inputs(data=(2, 3, 16, 24)) + ssd(saving))
    flags = "фото", "--mean_value=100,110,120", "--scale=0.004"
    assert predict(capsys, *flags, model="deploy") == expected
    assert not os.path.exists("results")
    os.rename("names", "other names")
    assert predict(capsys, *flags, model="deploy") == [line[:7] for line in expected]
    Path("all").write_text("\n".join(NAMES), encoding="utf-8")
    Path("objects").write_text("\n".join(NAMES[1:]), encoding="utf-8")
    for classes in ("other names", "all", "objects"):
        assert predict(capsys, *flags, "--classes", classes, model="deploy") == expected


def test_it_draws_boxes_and_overwrites_nothing_unasked(capsys):
    prepare(ssd(prior="min_size: 4 step: 8 offset: 1"), is_fixed=True)
    write_image("other/no 0.bmp", np.zeros((400, 600, 3), np.uint8))
    words = "other", PATHS[0], PATHS[0], "--threshold=0.4", "--top=1", "--draw=dessiné"
    assert predict(capsys, *words)[0][3:7] == ["150.0", "150.0", "250.0", "250.0"]
    picture = Path("dessiné/other/no 0.bmp.png")
    is_drawn = cv2.imdecode(np.fromfile(picture, np.uint8), cv2.IMREAD_COLOR).any(axis=2)
    assert is_drawn[150:250, [150, 249]].all() and is_drawn[[150, 249], 150:250].all()
    assert is_drawn[135:148, 150:200].any()  # its caption
    assert not is_drawn[153:247, 153:247].any() and not is_drawn[253:].any()
    assert Path("dessiné", PATHS[0]).exists()

    picture.write_text("mine")
    with pytest.raises(UserError, match=r"no 0.bmp.png: exists; --overwrite"):
        predict(capsys, *words)
    assert picture.read_text() == "mine"
    predict(capsys, *words, "--overwrite")
    assert picture.read_bytes().startswith(b"\x89PNG")
    with pytest.raises(UserError, match="is one of the images"):
        predict(capsys, "фото", "--draw=фото", "--overwrite")


def test_a_net_without_boxes_is_not_taken_for_a_detector_or_a_classifier(capsys):
    prepare(ssd())
    with pytest.raises(UserError, match='--draw is for boxes and masks, but "chances"'):
        predict(capsys, "фото", "--blob=chances", "--draw=out")
    text = Path("net").read_text().removesuffix(JUDGE).rpartition("layer {")[0]
    Path("net").write_text(text + layer("MultiBoxLoss", "codes scores priors label", "loss"))
    for words in (("predict", "net", "weights", "фото"), ("export_onnx", "net", "weights", "out")):
        with pytest.raises(UserError, match="give its test net or its deploy net"):
            call(*words)


@pytest.mark.parametrize("body", [ssd(), yolo()], ids=["ssd", "yolo"])
def test_an_exported_test_net_gives_its_boxes_and_says_what_it_needs(body):
    net, batches, expected = prepare(body, PADDED), [], []
    call("export_onnx", "net", "weights", "model")
    session = onnxruntime.InferenceSession("model")
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["classes"]) == NAMES
    assert metadata["input"] == (
        "B, G, R values from 0 to 255, scaled (linear) to fit in 16x24, padded evenly with 9, "
        "minus 100, 110, 120, times 0.004"
    )
    for image in range(3):
        net.forward()
        batches.append(net.blobs["data"].data.copy())
        expected.append(net.blobs["boxes"].data[0, 0] + np.eye(7)[0] * image)
    (found,) = session.run(None, {"data": np.concatenate(batches)})
    np.testing.assert_allclose(found[0, 0], np.concatenate(expected), atol=1e-5)
