"""The data layers of SegNet, DeepLab and HED, and small jobs on one rank and on two."""

import re
from pathlib import Path

import cv2
import numpy as np
import pytest

from mpicaffe.errors import UserError
from mpicaffe.formats import schema
from mpicaffe.solvers.coverage import make_exact
from tests.support.cases import layer
from tests.support.nets import make_net, write_job
from tests.support.processes import run
from tests.support.results import assert_close, assert_same_bits, saved

pytestmark = pytest.mark.usefixtures("folder")

FIELDS = {"DenseImageData": "dense_image_data_param"}


def write_pairs(count=1, size=(6, 8), classes=256):
    """Each image is grey, and equal to its label map."""
    maps = np.random.default_rng(0).integers(classes, size=(count, *size), dtype=np.uint8)
    for index, values in enumerate(maps):
        cv2.imwrite(f"image{index}.png", np.dstack([values] * 3))
        cv2.imwrite(f"map{index}.png", values)
    Path("list.txt").write_text("".join(f"image{i}.png map{i}.png\n" for i in range(count)))
    return maps


def reader(kind, options="", transform="", tops="data label", batch=1):
    field = FIELDS.get(kind, "image_data_param")
    options = f'{field} {{ source: "list.txt" batch_size: {batch} {options} }}'
    return layer(kind, "", tops, f"{options} transform_param {{ {transform} }}")


def first_batch(text, phase=schema.TRAIN):
    net = make_net(text, phase=phase)
    shapes = [blob.shape for blob in net.blobs.values()]
    net.forward()
    assert shapes == [blob.shape for blob in net.blobs.values()]
    return [blob.data for blob in net.blobs.values()]


@pytest.mark.parametrize(
    ("kind", "options", "transform"),
    [
        ("DenseImageData", "crop_height: 4 crop_width: 5 mirror: true", ""),
        ("ImageSegData", "label_type: PIXEL", "crop_size: 5 mirror: true"),
        ("ImageLabelmapData", "", "crop_size: 5 mirror: true"),
    ],
)
def test_a_label_map_is_cropped_and_mirrored_with_its_image(kind, options, transform):
    write_pairs()
    text = reader(kind, options, f"{transform} mean_value: 100 scale: 0.5", batch=64)
    data, labels = first_batch(text)
    pixels = 2 * data[:, :1] + 100
    assert np.array_equal(labels, pixels >= 128 if kind == "ImageLabelmapData" else pixels)
    assert len(np.unique(data, axis=0)) > 12  # more than there are crops without a mirror


def test_an_exact_test_ends_with_a_short_batch_of_maps_and_sizes():
    maps = write_pairs(3)
    text = reader("ImageSegData", "label_type: PIXEL", "", "data label size", batch=2)
    make_exact(net := make_net(text, phase=schema.TEST, round_size=1))
    net.forward()
    net.forward()
    assert np.array_equal(net.blobs["label"].data[:, 0], maps[2:])
    assert net.blobs["size"].data.tolist() == [[[[6, 8]]]]


def test_enets_label_maps_shrink_without_new_classes():
    (values,) = write_pairs(size=(16, 32))
    options = "new_height: 8 new_width: 16 label_divide_factor: 4"
    data, labels = first_batch(reader("DenseImageData", options))
    assert np.array_equal(data[0, 0], cv2.resize(values, (16, 8)))
    assert np.array_equal(labels[0, 0], values[::8, ::8])


def test_deeplab_pads_with_the_mean_and_the_ignored_label():
    (values,) = write_pairs(size=(4, 8))
    options, transform = "label_type: PIXEL ignore_label: 300", "crop_size: 6 mean_value: 10.25"
    text = reader("ImageSegData", options, transform, "data label size")
    data, labels, size = first_batch(text, schema.TEST)
    assert np.array_equal(data[0, 0], np.pad(values[:, 1:7] - 10.25, ((0, 2), (0, 0))))
    assert np.array_equal(labels[0, 0, :4], values[:, 1:7]) and (labels[0, 0, 4:] == 300).all()
    assert size.tolist() == [[[[4, 6]]]]


@pytest.mark.parametrize(
    ("options", "line", "label"),
    [
        ("", "image0.png 7", 7),
        ("label_type: NONE", "image0.png", 255),
        ("has_label: false", "image0.png x", 255),
    ],
)
def test_deeplab_labels_whole_images(options, line, label):
    write_pairs()
    Path("list.txt").write_text(line)
    assert (first_batch(reader("ImageSegData", options))[1] == label).all()


@pytest.mark.parametrize("line", ['"an image.png" map0.png', "an image.png\tmap0.png"])
def test_a_path_may_have_spaces(line):
    (values,) = write_pairs()
    Path("image0.png").rename("an image.png")
    Path("list.txt").write_text(line)
    assert np.array_equal(first_batch(reader("DenseImageData"))[0][0, 0], values)


@pytest.mark.parametrize(
    ("kind", "line", "cause"),
    [
        ("DenseImageData", "image0.png", "expected an image's path, a space and its label map's"),
        ("DenseImageData", "an image.png map0.png", "double quotes"),
        ("DenseImageData", "image0.png gone.png", r"gone\.png: cannot be read"),
        ("DenseImageData", "image0.png red.png", r"red\.png: is an RGB picture"),
        ("ImageLabelmapData", "image0.png red.png", "needs 6x8, but has 2x2"),
        ("ImageSegData", "image0.png map0.png", "give label_type: PIXEL"),
    ],
)
def test_a_bad_line_is_named(kind, line, cause):
    write_pairs()
    cv2.imwrite("red.png", np.full((2, 2, 3), (0, 0, 255), np.uint8))
    Path("list.txt").write_text(f"\n{line}\n")
    with pytest.raises(UserError, match=rf"list\.txt:2: .*{cause}"):
        first_batch(reader(kind))


def scores(bottom, classes):
    options = f'num_output: {classes} kernel_size: 3 pad: 1 weight_filler {{ type: "xavier" }}'
    return layer("Convolution", bottom, f"{bottom}_scores", f"convolution_param {{ {options} }}")


def segnet(batch):
    weights = "weight_by_label_freqs: true class_weighting: [1, 2, 3] ignore_label: 3"
    return (
        reader("DenseImageData", "shuffle: true mirror: true", batch=batch)
        + scores("data", 4)
        + layer("BN", "data_scores", "norm", "bn_param { scale_filler { value: 1 } }")
        + layer("Pooling", "norm", "small mask", "pooling_param { kernel_size: 2 stride: 2 }")
        + layer("Upsample", "small mask", "up")
        + scores("up", 3)
        + layer("SoftmaxWithLoss", "up_scores label", "loss", f"loss_param {{ {weights} }}")
        + layer("Accuracy", "up_scores label", "accuracy")
    )


def deeplab(batch):
    ignored = "ignore_label: [3, 255]"
    loss = f'softmaxloss_param {{ {ignored} weight_source: "weights.txt" }}'
    return (
        reader("ImageSegData", "label_type: PIXEL shuffle: true", "crop_size: 7", batch=batch)
        + scores("data", 3)
        + layer("BN", "data_scores", "y", "bn_param { slope_filler { value: 1 } }")
        + layer("SoftmaxWithLoss", "y label", "loss", loss)
        + layer("SegAccuracy", "y label", "accuracy", f"seg_accuracy_param {{ {ignored} }}")
    )


@pytest.mark.slow
@pytest.mark.parametrize("net", [segnet, deeplab])
def test_two_ranks_and_a_resume_give_what_one_process_does(net):
    write_pairs(count=7, classes=4)
    Path("weights.txt").write_text("0.1 0.2 0.05")
    solver = (
        'net: "net.prototxt" lr_policy: "fixed" base_lr: 0.1 momentum: 0.9 max_iter: 8 snapshot: 3 '
        "display: 1 random_seed: 1 solver_mode: CPU"
    )
    train = "train", "solver.prototxt", "--sync_batch_norm"
    write_job(solver, net(batch=4))
    one = run(*train, "--set=snapshot_prefix=one")
    write_job(solver, net(batch=2))
    two = run(*train, "--set=snapshot_prefix=two", ranks=2)
    run(*train, "--snapshot=two_iter_3.solverstate.h5", "--set=snapshot_prefix=again", ranks=2)
    expected = saved("two_iter_8.caffemodel.h5")
    assert_same_bits(saved("again_iter_8.caffemodel.h5"), expected)
    for key, array in saved("one_iter_8.caffemodel.h5").items():
        np.testing.assert_allclose(expected[key], array, atol=1e-5, err_msg=key)
    shown = [np.array(re.findall(r"accuracy = (\S+)", log), float) for log in (one, two)]
    assert len(shown[0]) >= 8
    assert_close(*shown, 1e-5)
