"""SegmentationData: how masks are read, and how they follow their images."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mpicaffe.errors import UserError
from mpicaffe.formats import schema
from tests.support.cases import layer, learned
from tests.support.mask_files import COLORS, reader, save_indexed, write_pairs
from tests.support.nets import make_net, write_job
from tests.support.processes import run
from tests.support.results import assert_same_bits, saved

pytestmark = pytest.mark.usefixtures("folder")

LABELS = np.array([[0, 1, 2], [2, 1, 0]], np.uint8)
SCORE = learned("Convolution", "data", "score", 3, "kernel_size: 1")
LOSS = layer("SoftmaxWithLoss", "score label", "loss", "loss_param { ignore_label: 255 }")
BARE_LOSS = layer("SoftmaxWithLoss", "score label", "loss")


def batch(text, phase=schema.TRAIN):
    net = make_net(text, "reference", phase=phase)
    shapes = [blob.shape for blob in net.blobs.values()]
    net.forward()
    assert shapes == [blob.shape for blob in net.blobs.values()]
    return net.blobs["data"].data, net.blobs["label"].data


def replace_mask(values, name="0.png", **options):
    write_pairs(LABELS[None])
    Path("masks/0.png").unlink()
    image = values if isinstance(values, Image.Image) else Image.fromarray(values)
    image.save(f"masks/{name}", **options)


def indexed(values, colors):
    image = Image.fromarray(values)
    image.putpalette(np.array(colors, np.uint8).tobytes())
    return image


@pytest.mark.parametrize(
    ("mask", "name", "options", "expected"),
    [
        (LABELS, "0.png", "", LABELS),
        (indexed(LABELS, COLORS), "0.png", "", LABELS),
        (indexed(LABELS, COLORS), "0.gif", "", LABELS),
        (indexed(2 - LABELS, [[2] * 3, [1] * 3, [0] * 3]), "0.png", "", LABELS),
        (np.dstack([LABELS] * 3), "0.png", "", LABELS),
        (LABELS.astype(np.uint16) * 300, "0.png", "", LABELS * 300.0),
        (LABELS.astype(np.float32), "0.tif", "", LABELS),
        (LABELS > 0, "0.png", "", LABELS > 0),
        ((LABELS > 0) * np.uint8(255), "0.png", "class_value: [0, 255]", LABELS > 0),
        (
            LABELS * 7,
            "0.png",
            "class_value: [14, 7] ignore_others: true",
            [[255, 1, 0], [0, 1, 255]],
        ),
        (COLORS[LABELS], "0.png", "class_color: [0, 0xC80000, 0x0064FF]", LABELS),
        (
            indexed(2 - LABELS, COLORS[::-1]),
            "0.png",
            "class_color: [0, 0xC80000, 0x0064FF]",
            LABELS,
        ),
    ],
    ids="grey palette gif shrunk_grey grey_rgb 16_bits floats 1_bit white some rgb colors".split(),  # noqa: SIM905
)
def test_masks_as_users_save_them(mask, name, options, expected):
    replace_mask(mask, name)
    assert np.array_equal(batch(reader(options))[1][0, 0], expected)


@pytest.mark.parametrize(
    ("mask", "name", "options", "cause"),
    [
        (COLORS[LABELS], "0.png", "", r"0\.png: is an RGB picture with 3 .*0x0064FF.*class_color"),
        ((LABELS > 0) * np.uint8(255), "0.png", "", r"only 0 and 255.*class_value: \[0, 255\]"),
        (LABELS, "0.jpg", "", r"0\.jpg: is a JPEG"),
        (LABELS[:, :2], "0.png", "", r"0\.png: has 2x2 pixels, but its image .*0\.png has 2x3$"),
        (LABELS.T, "0.png", "new_height: 4 new_width: 4", "has 3x2 pixels.*EXIF"),
        (LABELS * 2, "0.png", "", r'0\.png: has the label 4, but layer "loss" .* 0 to 2'),
        (LABELS, "0.png", "class_value: [0, 1]", "has 2, which is not in class_value"),
        (LABELS / np.float32(2), "0.tif", "", "has fractions"),
        (np.dstack([0 * LABELS, LABELS]), "0.png", "", "in its transparency"),
        (LABELS, "1.png", "", r"images/0\.png: has no mask of its name in masks"),
    ],
    ids="rgb white jpeg size turned range unlisted fractions alpha alone".split(),  # noqa: SIM905
)
def test_what_is_wrong_with_a_mask_is_said(mask, name, options, cause):
    replace_mask(mask, name)
    with pytest.raises(UserError, match=cause):
        batch(reader(options) + SCORE + LOSS)


def test_a_damaged_mask_is_named():
    write_pairs(LABELS[None])
    Path("masks/0.png").write_bytes(Path("masks/0.png").read_bytes()[:-30])
    with pytest.raises(UserError, match=r"masks/0\.png: is not a readable mask"):
        batch(reader())


def test_one_mask_may_have_only_background_and_ignored_pixels():
    write_pairs(np.array([(LABELS > 0) * 255, LABELS], np.uint8))
    assert batch(reader() + SCORE + LOSS)[1].max() == 255


def test_palettes_that_disagree_are_refused():
    write_pairs(np.array([LABELS, LABELS]))
    save_indexed("masks/1.png", LABELS, COLORS[[0, 2, 1]])
    with pytest.raises(UserError, match=r"1\.png: its palette has 0x0064FF for index 1"):
        batch(reader(batch=2))


@pytest.mark.parametrize("transform", ["crop_size: 4", "crop_pad: 1"])
@pytest.mark.parametrize(
    "loss",
    [
        SCORE + BARE_LOSS,
        learned("Convolution", "data", "score", 1, "kernel_size: 1")
        + layer("SigmoidCrossEntropyLoss", "score label", "loss"),
    ],
    ids=["softmax", "sigmoid"],
)
def test_padding_must_be_ignored(transform, loss):
    write_pairs(LABELS[None] % 2)
    with pytest.raises(UserError, match=r"with the label 255.*give that layer ignore_label: 255"):
        batch(reader("", transform) + loss)


def blocks(count=1):
    """Masks of 24x32, in which each square of 8 has a label of its own."""
    masks = np.arange(1, 13, dtype=np.uint8).reshape(3, 4).repeat(8, 0).repeat(8, 1)
    return np.array([np.roll(masks, 8 * shift, 1) for shift in range(count)])


@pytest.mark.parametrize("phase", [schema.TRAIN, schema.TEST])
@pytest.mark.parametrize(
    "transform",
    [
        "crop_size: 16",
        "crop_size: 28",
        "crop_pad: 4",
        "crop_size: 16 crop_pad: 4",
        "crop_size: 16 resized_crop_param { min_area_ratio: 0.3 center_fraction: 0.7 }",
        "crop_size: 40 crop_pad: 3 resized_crop_param { }",
    ],
)
def test_a_mask_moves_with_its_image(transform, phase):
    write_pairs(blocks(), shade=20)
    data, labels = batch(reader("", f"{transform} mirror: true", batch=32), phase)
    assert set(np.unique(labels)) <= {*range(1, 13), 255}
    # Across an edge the image is blended, and is then nearest to the label of the nearer side.
    expected = np.where(labels == 255, 0, 20 * labels)
    assert (data[:, :1] == expected).mean() > (0.6 if "resized" in transform else 0.9999)
    assert abs(data[:, :1] - expected).max() <= 20 * (4 + 1) / 2 + 1
    assert len(np.unique(labels, axis=0)) > (4 if phase == schema.TRAIN else 1)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_resized_mask_is_not_shifted(dtype):
    write_pairs(blocks(), shade=20)
    Image.fromarray(blocks()[0].astype(dtype)).save("masks/0.png")
    data, labels = batch(reader("new_height: 9 new_width: 13"))
    assert abs(data[:, :1] - 20 * labels).max() <= 20 * (4 + 1) / 2


def test_colours_and_erasing_leave_the_mask_alone():
    write_pairs(blocks(), shade=20)
    changes = "color_jitter_param { brightness: 0.5 } erasing_param { prob: 1 } "
    crop = "crop_size: 16 mirror: true "
    plain = batch(reader("", crop, batch=8))
    changed = batch(reader("", crop + changes + "mean_value: 9 std_value: 2", batch=8))
    assert np.array_equal(changed[1], plain[1])
    assert (changed[0] * 2 + 9 != plain[0]).mean() > 0.9


def test_a_list_gives_what_folders_do():
    write_pairs(blocks(2))
    Path("list.txt").write_text("images/0.png masks/0.png\nimages/1.png masks/1.png\n")
    listed = reader(batch=2, source='source: "list.txt"')
    assert np.array_equal(batch(listed)[1], batch(reader(batch=2))[1])


@pytest.mark.slow
def test_two_ranks_and_a_resume_give_what_one_process_does():
    write_pairs(blocks(7) % 3, shade=40)
    transform = "crop_size: 8 crop_pad: 2 mirror: true resized_crop_param {} scale: 0.01 "
    transform += "color_jitter_param { contrast: 0.3 }"
    solver = (
        'net: "net.prototxt" lr_policy: "fixed" base_lr: 0.1 momentum: 0.9 epochs: 4 snapshot: 3 '
        "global_batch: 4 random_seed: 1 solver_mode: CPU"
    )
    write_job(solver, reader("shuffle: true", transform, batch=4) + SCORE + LOSS)
    train = "train", "solver.prototxt"
    run(*train, "--set=snapshot_prefix=one")
    run(*train, "--set=snapshot_prefix=two", ranks=2)
    run(*train, "--snapshot=two_iter_3.solverstate.h5", "--set=snapshot_prefix=again", ranks=2)
    expected = saved("two_iter_7.caffemodel.h5")
    assert_same_bits(saved("again_iter_7.caffemodel.h5"), expected)
    for key, array in saved("one_iter_7.caffemodel.h5").items():
        np.testing.assert_allclose(expected[key], array, atol=1e-5, err_msg=key)
