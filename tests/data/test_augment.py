"""Padded and resized crops, colour jitter, erasing and std_value. torchvision is the oracle."""

from pathlib import Path
from random import Random

import numpy as np
import pytest

from mpicaffe.data.augment.color_jitter import adjust
from mpicaffe.data.augment.resized_crop import ResizedCrop, Window
from mpicaffe.data.images import resize_image
from mpicaffe.errors import UserError
from mpicaffe.formats import schema
from mpicaffe.tools.mean import encode_mean
from tests.support.data_cases import database
from tests.support.data_files import batches, encoded_datum, noise
from tests.support.databases import datum, write_lmdb
from tests.support.nets import make_net
from tests.support.paths import FIXTURES

TORCHVISION = np.load(FIXTURES / "augment.npz")
IMAGE = np.maximum(noise(6, 8, 3), 1)  # without black
PLANES = IMAGE.transpose(2, 0, 1)
JITTER, ERASING = "color_jitter_param { brightness: 0.5 } ", "erasing_param {} "
RESIZED = "crop_size: 4 resized_crop_param {} "


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def crops(transform, record=None, count=400, **options):
    """What a Data layer makes of one record, again and again."""
    path = f"db{len(list(Path().iterdir()))}"
    write_lmdb(path, [record or datum(PLANES, 0)])
    return batches(make_net(database(path, f"batch_size: {count}", transform), **options), 1)[0]


def distinct(images):
    return {np.float32(image).tobytes() for image in images}


def assert_distributed_as(rectangles, name):
    found = np.quantile(rectangles, TORCHVISION["quantiles"], axis=0)
    np.testing.assert_allclose(found, TORCHVISION[name], atol=1.01, rtol=0.03)
    assert np.abs(np.mean(found - TORCHVISION[name], axis=0)).max() < 0.4


@pytest.mark.parametrize("record", [datum(PLANES, 0), encoded_datum(IMAGE)], ids=["raw", "png"])
@pytest.mark.parametrize(("crop", "rows", "columns"), [("", 6, 8), ("crop_h: 9 crop_w: 7", 9, 7)])
def test_a_padded_crop_is_any_window_of_the_padded_image(record, crop, rows, columns):
    whole = np.pad(PLANES, [(0, 0), (2, 2), (2, 2)]) - 10.0
    margins, text = (10 - rows, 12 - columns), f"crop_pad: 2 mean_value: 10 {crop}"
    windows = {
        (i, j): whole[:, i : i + rows, j : j + columns] for i, j in np.ndindex(*np.add(margins, 1))
    }
    assert distinct(crops(text, record)) == distinct(windows.values())
    centre = windows[margins[0] // 2, margins[1] // 2]
    assert distinct(crops(text, record, phase=schema.TEST)) == distinct([centre])


@pytest.mark.parametrize("engine", ["reference", "tuned"])
def test_a_mean_image_moves_with_a_padded_crop(engine):
    Path("mean").write_bytes(encode_mean(PLANES))
    black = crops("crop_pad: 2 mirror: true", name=engine) == 0
    found = crops('crop_pad: 2 mirror: true mean_file: "mean"', name=engine)
    assert black.any() and (found[black] < 0).all() and not found[~black].any()


@pytest.mark.parametrize("engine", ["reference", "tuned"])
@pytest.mark.parametrize("std", [[4], [2, 5, 8]])
def test_std_value_divides_each_channel(engine, std):
    found = crops(f"mean_value: [1, 2, 3] std_value: {std} scale: 3", count=2, name=engine)
    np.testing.assert_allclose(found[1], ((IMAGE - [1, 2, 3]) / std * 3).transpose(2, 0, 1), 1e-6)


@pytest.mark.parametrize("size", [(75, 100), (100, 10)])  # in the second, most attempts fail
def test_resized_crops_are_distributed_as_torchvisions(size):
    resize, rng = ResizedCrop(schema.ResizedCropParameter(), (4, 4), training=True), Random(0)
    windows = [resize.window(*size, rng) for _ in range(20_000)]
    found = [(y.start, x.start, y.stop - y.start, x.stop - x.start) for y, x, _ in windows]
    assert_distributed_as(found, "crop_{}x{}".format(*size))


@pytest.mark.parametrize(
    ("options", "size", "method"),
    [
        ("interp_mode: AREA", (16, 24), "AREA"),
        ("center_fraction: 0.56 interp_mode: CUBIC", (25, 37), "CUBIC"),
        ("center_fraction: 0.2", (70, 105), "LINEAR"),
    ],
)
def test_a_test_takes_the_centre_of_the_scaled_image(options, size, method):
    image, text = noise(40, 60, 3), f"crop_size: 14 resized_crop_param {{ {options} }}"
    top, left = np.subtract(size, 14) // 2
    centre = resize_image(image, *size, method)[top : top + 14, left : left + 14]
    found = crops(text, encoded_datum(image), 3, phase=schema.TEST)
    assert distinct(found) == distinct([centre.transpose(2, 0, 1)])


@pytest.mark.parametrize("side", [57, 70, 79, 95, 300])
def test_shrinking_smooths_stripes_that_are_too_fine_to_keep(side):
    stripes = np.uint8(np.indices((side, side, 1))[1] % 2 * 255)
    whole = Window(slice(None), slice(None), (32, 32))
    assert whole.take(stripes).std() < 0.6 * whole.take(stripes, "LINEAR").std()


@pytest.mark.parametrize("shape", [(1, 1), (1, 300), (300, 2)])
@pytest.mark.parametrize("phase", [schema.TRAIN, schema.TEST])
def test_a_resized_crop_takes_any_shape(shape, phase):
    found = crops(RESIZED, datum(np.full((3, *shape), 7, np.uint8), 0), 20, phase=phase)
    assert found.shape == (20, 3, 4, 4) and (found == 7).all()


@pytest.mark.parametrize(("name", "channels"), [("colour", 3), ("grey", 1)])
def test_colours_are_torchvisions_in_every_order(name, channels):
    orders, expected = TORCHVISION["orders"], TORCHVISION[name]
    images = np.repeat(TORCHVISION["image"][None, :channels], len(orders), axis=0)
    adjust(images, orders, TORCHVISION["factors"])
    errors = np.abs(images - np.float32(expected))
    assert errors.max() < 3 and errors.mean() < 0.5  # each step rounds to bytes


def test_jitter_spans_its_ranges():
    red = datum(np.uint8([50, 50, 100]).reshape(3, 1, 1), 0)
    for amount, ends in (0.5, [50, 150]), (1.5, [0, 250]):
        found = crops(f"color_jitter_param {{ brightness: {amount} }}", red, 2000)[:, 2]
        np.testing.assert_allclose(np.quantile(found, [0, 0.5, 1]), np.linspace(*ends, 3), atol=6)
    turned = crops("color_jitter_param { hue: 0.1 }", red)[..., 0, 0]
    assert turned.max(axis=0).tolist() == [80, 80, 100] and (turned.min(axis=1) == 50).all()


def test_erased_rectangles_are_distributed_as_torchvisions():
    record = datum(np.zeros((1, 40, 60), np.uint8), 0)
    found = crops("erasing_param { prob: 0.8 } mean_value: 99.8", record, 6000)[:, 0]
    np.testing.assert_allclose(np.unique(found), [-99.8, 0.2], atol=1e-4)
    erased = found > 0
    erased = erased[erased.any(axis=(1, 2))]
    assert len(erased) == pytest.approx(4800, abs=100)
    y, x = erased.any(axis=2), erased.any(axis=1)
    assert (erased == y[:, :, None] & x[:, None]).all()
    assert_distributed_as(np.transpose([y.argmax(1), x.argmax(1), y.sum(1), x.sum(1)]), "erasing")


def test_a_rectangle_that_cannot_fit_erases_nothing():
    text = "erasing_param { prob: 1 min_area_ratio: 1 max_area_ratio: 1 }"
    assert (
        distinct(crops(text)) == distinct(crops("erasing_param { prob: 0 }")) == distinct([PLANES])
    )


def test_tests_are_not_jittered_or_erased(caplog):
    assert distinct(crops(JITTER + ERASING, phase=schema.TEST)) == distinct([PLANES])
    assert "ignored" not in caplog.text
    text = database("db0", "batch_size: 1", ERASING)
    make_net(text.replace("data_param", "include { phase: TEST } data_param"), phase=schema.TEST)
    assert "erasing_param is ignored: it is for training" in caplog.text


def test_a_mean_that_was_meant_for_pixels_up_to_1_is_named(caplog):
    crops("mean_value: 124 std_value: 0.229 scale: 0.0039", count=1)
    assert "PyTorch" not in caplog.text
    crops("mean_value: 0.485 std_value: 0.229 scale: 0.0039", count=1)
    assert "multiply PyTorch's mean and deviation by 255" in caplog.text


def test_grey_images_have_no_hue(caplog):
    found = crops("color_jitter_param { hue: 0.3 }", datum(PLANES[:1], 0))
    assert distinct(found) == distinct([PLANES[:1]]) and "hue is ignored" in caplog.text


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        ("std_value: [1, 2]", "2 std_value entries for 3 channel"),
        ("std_value: 0", "std_value must be a number above 0"),
        ("std_value: nan", "std_value must be a number above 0"),
        ("crop_pad: 4000000000", "could leave nothing of it"),
        ("crop_pad: 1 crop_size: 9", "smaller than the crop"),
        ("resized_crop_param {}", "needs a crop_size"),
        (RESIZED + "random_resize_param {}", "not both"),
        ("crop_size: 4 resized_crop_param { max_area_ratio: 2 }", "max_area_ratio <= 1"),
        ("crop_size: 4 resized_crop_param { center_fraction: 0 }", "center_fraction must be"),
        ("crop_size: 4 resized_crop_param { center_fraction: 1e-30 }", "larger than the limit"),
        ("erasing_param { min_aspect_ratio: 0 }", "erasing_param needs 0 < min_aspect_ratio"),
        ("erasing_param { prob: 50 }", "between 0 and 1"),
        ("color_jitter_param {}", "needs one of brightness"),
        ("color_jitter_param { contrast: -1 }", "contrast must be"),
        ("color_jitter_param { hue: 18 }", "at most 0.5"),
    ],
)
def test_bad_options(transform, message):
    with pytest.raises(UserError, match=message):
        crops(transform, phase=schema.TEST if "center" in transform else schema.TRAIN)


@pytest.mark.parametrize(
    ("pixels", "message"), [(np.float32(PLANES), "not of floats"), (PLANES[:2], "have 2 channels")]
)
def test_jitter_needs_pictures(pixels, message):
    with pytest.raises(UserError, match=message):
        crops(JITTER, datum(pixels, 0))
