"""predict and convert_weights."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from mpicaffe.data.databases import open_database
from mpicaffe.data.datums import decode_datum
from mpicaffe.errors import UserError
from mpicaffe.formats import binaryproto, schema
from mpicaffe.formats.contents import LayerWeights, Weights
from mpicaffe.net.weights import export_weights
from tests.support import cases, fake_gpu, tool_cases
from tests.support.cases import inputs, layer, learned
from tests.support.nets import make_net
from tests.support.paths import FIXTURES
from tests.support.processes import command, run
from tests.support.results import assert_close, assert_same_bits, saved
from tests.support.tool_cases import call, write_image

BODY = learned("Convolution", "data", "conv", 4, "kernel_size: 3") + learned(
    "InnerProduct", "conv", "score", 3
)
LOSSES = (
    learned("InnerProduct", "conv", "side", 3)
    + layer("SoftmaxWithLoss", "side label", "side_loss", "loss_weight: 0.3")
    + layer("SoftmaxWithLoss", "score label", "loss")
    + layer("Accuracy", "score label", "accuracy")
)
TRANSFORM = 'mean_file: "mean" crop_size: 5 scale: 0.02'
DEPLOY = inputs(data=(5, 3, 5, 5)) + BODY + layer("Softmax", "score", "prob")
NAMES = ["ant", "bee", "cat"]
PATHS = [f"images/{NAMES[i % 3]}/no {i:02}.bmp" for i in range(tool_cases.IMAGE_COUNT)]


@pytest.fixture(autouse=True)
def pixels(folder):
    return tool_cases.write_inputs()


def prepare(data, *flags):
    """Returns the scores that the test net gives the images of list.txt."""
    Path("names").write_text("\n".join(NAMES))
    size = "--resize_height=6", "--resize_width=7"
    call("convert_imageset", "images", "list.txt", "db", "--classes=names", *size, *flags)
    call("compute_image_mean", "db", "mean")
    Path("net.prototxt").write_text(data.replace("scale:", "mirror: true scale:") + BODY + LOSSES)
    net = make_net(data + BODY + LOSSES, phase=schema.TEST)
    binaryproto.write_weights("weights", export_weights("", net.nodes))
    net.forward()
    return net.blobs["score"].data


def database_layer(options=""):
    return cases.data_layer(12, options, "db", TRANSFORM)


def predicted(capsys, *words):
    call("predict", *words)
    return [line.split("\t") for line in capsys.readouterr().out.splitlines()]


def assert_ranked(rows, scores, top=3, softmax=True):
    if softmax:
        scores = np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True)
    places = [(i, label) for i, row in enumerate(scores) for label in np.argsort(-row)[:top]]
    assert [(row[0], int(row[2])) for row in rows] == [(PATHS[i], label) for i, label in places]
    expected = [scores[place] for place in places]
    assert [float(row[1]) for row in rows] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("flags", [[], ["--gray"], ["--encode_type=png"]])
def test_the_training_net_treats_files_as_its_records_and_names_the_classes(flags, capsys):
    scores = prepare(database_layer(), *flags)
    rows = predicted(capsys, "net.prototxt", "weights", *PATHS)
    assert_ranked(rows, scores)
    assert all(row[3] == NAMES[int(row[2])] for row in rows)


def test_a_training_net_works_without_its_database_or_a_test_phase(capsys):
    scores = prepare(database_layer(), "--gray")
    Path("net.prototxt").write_text(database_layer("include { phase: TRAIN }") + BODY + LOSSES)
    shutil.rmtree("db")
    rows = predicted(capsys, "net.prototxt", "weights", *PATHS, "--top=1", "--blob=score")
    assert_ranked(rows, scores, top=1, softmax=False)
    assert len(rows[0]) == 3


def test_a_net_that_trains_from_a_list(capsys):
    listed = 'source: "list.txt" root_folder: "images/" batch_size: 12 new_height: 7 new_width: 6'
    options = f"image_data_param {{ {listed} }} transform_param {{ scale: 0.01 mean_value: 99 }}"
    scores = prepare(layer("ImageData", "", "data label", options))
    assert_ranked(predicted(capsys, "net.prototxt", "weights", *PATHS), scores)


def test_an_accuracy_names_the_classes_that_it_scores(capsys):
    prepare(database_layer())
    Path("latin").write_text("formica\napis\nfelis\n")
    text = Path("net.prototxt").read_text()
    for scored, names in (("score", ["formica", "apis", "felis"]), ("side", NAMES)):
        named = layer("Accuracy", f"{scored} label", "a", 'accuracy_param { class_names: "latin" }')
        Path("net.prototxt").write_text(text + named)
        rows = predicted(capsys, "net.prototxt", "weights", PATHS[0])
        assert {int(row[2]): row[3] for row in rows} == dict(enumerate(names))


def test_a_deploy_net_takes_the_transform_from_flags(capsys):
    scores = prepare(database_layer())
    Path("deploy").write_text(DEPLOY)
    flags = ["--model=deploy", "--weights=weights", "--scale=0.02", "--classes=db"]
    rows = predicted(capsys, *flags, "--mean_file=mean", *PATHS)
    assert_ranked(rows, scores)
    assert len(predicted(capsys, *flags, "--top=1", "images/ant", "images/cat")) == 8


def test_predict_and_the_onnx_metadata_follow_the_augmentation(capsys):
    onnx = pytest.importorskip("onnx")
    listed = 'image_data_param { source: "list.txt" root_folder: "images/" batch_size: 12 }'
    transform = (
        "crop_size: 5 resized_crop_param { center_fraction: 0.8 } erasing_param { prob: 1 } "
        "color_jitter_param { contrast: 1 } mean_value: 99 std_value: [50, 60, 70]"
    )
    write_image(PATHS[0], np.arange(720, dtype=np.uint8).reshape(20, 12, 3))
    data = layer("ImageData", "", "data label", f"{listed} transform_param {{ {transform} }}")
    scores = prepare(data)
    assert_ranked(predicted(capsys, "net.prototxt", "weights", *PATHS), scores)
    Path("deploy").write_text(DEPLOY)
    flags = "--center_fraction=0.8", "--mean_value=99", "--std_value=50,60,70"
    assert_ranked(predicted(capsys, "deploy", "weights", *flags, *PATHS), scores)
    call("export_onnx", "net.prototxt", "weights", "net.onnx")
    assert onnx.load("net.onnx").metadata_props[0].value == (
        "B, G, R values from 0 to 255, scaled to a short side of 6, the central 5x5, minus 99, "
        "divided by 50, 60, 70"
    )


@pytest.mark.slow
def test_predict_and_extract_features_on_a_stand_in_for_a_gpu():
    data = database_layer().replace("scale:", "std_value: [0.5, 1, 2] scale:")
    scores, environment = prepare(data), fake_gpu.environment()
    output = run("predict", "net.prototxt", "weights", *PATHS, "--gpu=0", env=environment)
    assert_ranked([line.split("\t") for line in output.splitlines() if "\t" in line], scores)
    Path("unmirrored").write_text(data + BODY + LOSSES)
    words = ["weights", "unmirrored", "score", "out", 1, "lmdb", "GPU", 0]
    assert "Use CPU" not in run("extract_features", *words, env=environment)
    found = [decode_datum(value, "").pixels.ravel() for _, value in open_database("out").items()]
    assert_close(found, scores)


def test_a_reader_that_goes_away_is_no_failure():
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing) as closed:
        result = subprocess.run(
            command("inspect", "train_lmdb"), stdout=closed, stderr=subprocess.PIPE
        )
    assert (result.returncode, result.stderr) == (0, b"")


def test_mean_values_are_in_caffes_channel_order(pixels, capsys):
    average = "pooling_param { pool: AVE global_pooling: true }"
    Path("deploy").write_text(inputs(data=(1, 3, 8, 10)) + layer("Pooling", "data", "y", average))
    binaryproto.write_weights("weights", Weights("", [LayerWeights("y", {})]))
    rows = predicted(capsys, "deploy", "weights", "--mean_value=10,20,30", "--scale=0.5", *PATHS)
    assert_ranked(rows, (pixels.mean(axis=(1, 2)) - [10, 20, 30]) / 2, softmax=False)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("deploy weights", "predict needs image files"),
        ("deploy weights list.txt", "list.txt: is not a readable image"),
        ("deploy weights db", "db: holds no images"),
        ("deploy weights images --blob=conv", '"conv" is 5x4x3x3, which is not one score for each'),
        ("deploy weights images --blob=scor", 'has no blob "scor" to give .did you mean "score"'),
        ("deploy weights images --mean_value=a", "--mean_value must be numbers"),
        ("deploy weights images --mean_value=1,2", "2 mean_value entries for 3 channel"),
        ("renamed weights images", "weights: has no weights for result"),
        ("flat weights images", "needs a net that reads just grey or colour images"),
    ],
)
def test_mistakes_with_predict(line, message):
    prepare(database_layer())
    Path("deploy").write_text(DEPLOY)
    Path("renamed").write_text(DEPLOY.replace('name: "score"', 'name: "result"'))
    Path("flat").write_text(inputs(conv=(1, 36)) + learned("InnerProduct", "conv", "score", 3))
    with pytest.raises(UserError, match=message):
        call("predict", *line.split())


def test_images_get_the_short_side_that_the_records_share(pixels, capsys):
    write_image(PATHS[1], pixels[1].transpose(1, 0, 2))
    call("convert_imageset", "images", "list.txt", "db")
    text = cases.data_layer(12, "", "db", "crop_size: 5 scale: 0.01") + BODY + LOSSES
    Path("net.prototxt").write_text(text)
    net = make_net(text, phase=schema.TEST)
    binaryproto.write_weights("weights", export_weights("", net.nodes))
    net.forward()
    write_image(PATHS[2], pixels[2].repeat(2, axis=0).repeat(2, axis=1))
    assert_ranked(predicted(capsys, "net.prototxt", "weights", *PATHS), net.blobs["score"].data)


def test_weights_go_both_ways_and_the_net_restores_shared_ones():
    original = FIXTURES / "caffe_iter_5.caffemodel"
    call("convert_weights", original, "a.h5")
    call("convert_weights", "a.h5", "a.caffemodel")
    assert Path("a.h5").read_bytes().startswith(b"\x89HDF")
    assert_same_bits(saved("a.caffemodel"), saved(original))
    with pytest.raises(UserError, match=r'"borrower" shares a parameter.*--model'):
        call("convert_weights", f"{original}.h5", "b.caffemodel")
    Path("net.prototxt").write_text(cases.training_net(4))
    call("convert_weights", f"{original}.h5", "b.caffemodel", "--model=net.prototxt")
    assert_same_bits(saved("b.caffemodel"), saved(original))
    for target, message in (("a.h5", "exists; --overwrite"), ("a.npz", "must end in")):
        with pytest.raises(UserError, match=message):
            call("convert_weights", original, target)


def test_early_caffes_padded_shapes_need_the_net_for_hdf5(logged):
    blobs = {0: np.ones((1, 1, 3, 36), "f4"), 1: np.ones((1, 1, 1, 3), "f4")}
    layers = [LayerWeights("score", blobs), LayerWeights("a/b", {0: np.ones(2, "f4")})]
    binaryproto.write_weights("old", Weights("", layers))
    with pytest.raises(UserError, match="pads its shapes to four axes"):
        call("convert_weights", "old", "new.h5")
    assert not os.path.exists("new.h5")
    Path("deploy").write_text(DEPLOY)
    call("convert_weights", "old", "new.h5", "--model=deploy")
    shapes = {key: array.shape for key, array in saved("new.h5").items()}
    assert shapes == {"score/0": (3, 36), "score/1": (3,), "a/b/0": (2,)}
    assert 'Caffe cannot load 1 layer(s), such as "a/b"' in logged.text
