"""predict, for nets that label pixels."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mpicaffe.errors import UserError
from mpicaffe.formats import binaryproto
from mpicaffe.formats.contents import LayerWeights, Weights
from tests.support import fake_gpu
from tests.support.cases import inputs, layer, learned
from tests.support.gpu_fixtures import needs_compiler
from tests.support.mask_files import COLORS, reader, write_pairs
from tests.support.processes import run
from tests.support.tool_cases import call

SCORE = learned("Convolution", "data", "score", 3, "kernel_size: 1")
LOSS = layer("SoftmaxWithLoss", "score label", "loss")
SCALED = "mean_value: 100 std_value: 100 "
DEPLOY = inputs(data=(2, 3, 8, 12)) + SCORE
FLAGS = "--mean_value=100", "--scale=0.01"
BLOCKS = np.array([[0, 1, 2], [1, 2, 1]], np.uint8)


def truth(side):
    return BLOCKS.repeat(side, 0).repeat(side, 1)


@pytest.fixture(autouse=True)
def files(folder):
    """The images are 100 times their masks, and the net undoes that."""
    write_pairs(truth(4)[None], shade=100)
    weights, biases = np.zeros((3, 3, 1, 1), np.float32), np.array([-0.5, 0, -0.5], np.float32)
    weights[:, 0, 0, 0] = -1, 0, 1
    layers = [LayerWeights("score", {0: weights, 1: biases})]
    layers += [LayerWeights("single", {0: weights[2:], 1: biases[2:]})]
    binaryproto.write_weights("weights", Weights("", layers))
    Path("names.txt").write_text("sky\nroad\ncar\n")


def predict(net, *flags, image=None):
    Path("net").write_text(net)
    if image is not None:
        Image.fromarray(image * 100).save("new.bmp")
    call("predict", "net", "weights", "images" if image is None else "new.bmp", *flags)


def test_a_training_net_gives_masks_like_its_own(capsys):
    predict(reader('class_names: "names.txt"', SCALED) + SCORE + LOSS, "--masks=out", "--draw=seen")
    with Image.open("out/0.png") as mask:
        assert np.array_equal(mask, truth(4))
        assert mask.getpalette()[:9] == COLORS.ravel().tolist()
    lines = [line.split("\t")[1:] for line in capsys.readouterr().out.splitlines()]
    assert lines == [["0.5000", "1", "road"], ["0.3333", "2", "car"], ["0.1667", "0", "sky"]]
    with Image.open("seen/0.png") as overlay:
        assert overlay.getpixel((overlay.width // 2, 0)) == (150, 50, 50)


@pytest.mark.parametrize(
    ("net", "flags"),
    [
        (reader("", SCALED + "crop_size: 5 mirror: true") + SCORE + LOSS, ["--tile"]),
        (reader("", SCALED) + SCORE + LOSS, ["--tile"]),
        (DEPLOY, ["--tile", *FLAGS]),
        (DEPLOY + layer("ArgMax", "score", "best", "argmax_param { axis: 1 }"), ["--tile", *FLAGS]),
    ],
    ids=["crop", "whole", "deploy", "argmax"],
)
@pytest.mark.parametrize("size", [(3, 4), (7, 31), (29, 23)])
def test_tiles_cover_an_image_of_any_size(net, flags, size):
    labels = np.random.default_rng(0).integers(3, size=size, dtype=np.uint8)
    predict(net, "--masks=out", *flags, image=labels)
    assert np.array_equal(Image.open("out/new.png"), labels)


POOL = layer("Pooling", "score", "small", "pooling_param { pool: AVE kernel_size: 2 stride: 2 }")


@pytest.mark.parametrize(
    ("net", "flags"),
    [
        (reader("", SCALED + "crop_size: 6") + SCORE + LOSS, []),
        (reader("", SCALED + "crop_size: 8 resized_crop_param {}") + SCORE + LOSS, []),
        (DEPLOY + POOL, FLAGS),
    ],
    ids=["crop", "resized_crop", "coarse"],
)
def test_a_mask_has_its_images_size(net, flags):
    predict(net, "--masks=out", *flags, image=truth(20))
    assert (np.array(Image.open("out/new.png")) == truth(20)).mean() > 0.93


def test_a_single_score_is_thresholded():
    net = reader("", SCALED) + learned("Convolution", "data", "single", 1, "kernel_size: 1")
    net += layer("SigmoidCrossEntropyLoss", "single label", "loss")
    for flags, least in (([], 2), (["--threshold=0.3", "--overwrite"], 1)):
        predict(net, "--masks=out", *flags)
        assert np.array_equal(Image.open("out/0.png"), truth(4) >= least)


VALID = layer("Pooling", "score", "centre", "pooling_param { kernel_size: 3 }")
SINGLE = inputs(data=(1, 3, 8, 12)) + learned("Convolution", "data", "single", 1, "kernel_size: 1")


@pytest.mark.parametrize(
    ("net", "flags", "cause"),
    [
        (DEPLOY, "--masks=images --overwrite", "is one of the images; give --masks another"),
        (DEPLOY, "--masks=masks --overwrite", r"masks/0\.png: exists, and predict did not write"),
        (DEPLOY, "--draw=masks --overwrite", "predict did not write it"),
        (DEPLOY, "--masks=out --draw=./out", "give them two folders"),
        (DEPLOY, "--masks=out --threshold=0.2", "--threshold is for a single score"),
        (SINGLE, "--masks=out", "from no Sigmoid; give a --threshold"),
        (DEPLOY + VALID, "--masks=out", "where its pixels lie is unknown"),
    ],
    ids=["images", "true_masks", "overlays", "one_folder", "threshold", "raw", "centre"],
)
def test_mistakes_lose_nothing(net, flags, cause):
    before = {path: path.read_bytes() for path in Path().rglob("*.png")}
    with pytest.raises(UserError, match=cause):
        predict(net, *flags.split())
    assert before == {path: path.read_bytes() for path in Path().rglob("*.png")}


def test_predictions_are_replaced_only_if_that_is_asked():
    predict(DEPLOY, "--masks=out")
    with pytest.raises(UserError, match="--overwrite replaces it"):
        predict(DEPLOY, "--masks=out", *FLAGS)
    predict(DEPLOY, "--masks=out", "--overwrite", *FLAGS)
    assert np.array_equal(Image.open("out/0.png"), truth(4))


@pytest.mark.slow
@needs_compiler
def test_a_gpu_reads_masks_and_predicts_them():
    accuracy = layer("Accuracy", "score label", "accuracy", "accuracy_param { ignore_label: 255 }")
    Path("net").write_text(reader("", SCALED + "crop_size: 10") + SCORE + accuracy)
    on_gpu = {"env": fake_gpu.environment()}
    log = run("test", "--model=net", "--weights=weights", "--gpu=0", **on_gpu)
    assert "] accuracy = 1\n" in log
    run("predict", "net", "weights", "images", "--masks=out", "--gpu=0", **on_gpu)
    assert np.array_equal(Image.open("out/0.png"), truth(4))
