"""The random resizes of NVCaffe and Intel Caffe, against what their source code says."""

from random import Random

import numpy as np
import pytest
from google.protobuf import text_format

from mpicaffe.data.images import opencv
from mpicaffe.data.resizing import choose_resize
from mpicaffe.errors import UserError
from mpicaffe.formats import binaryproto, schema
from tests.support.data_cases import database, image_data
from tests.support.data_files import batches, noise, write_image_list
from tests.support.databases import datum, write_lmdb
from tests.support.nets import make_net
from tests.support.paths import FIXTURES

pytestmark = pytest.mark.usefixtures("folder")
IMAGE = noise(20, 30, 3)


def resized(text, image=IMAGE, count=300):
    resize = choose_resize(text_format.Parse(text, schema.TransformationParameter()), (8, 8))
    return [resize(image, Random(seed)) for seed in range(count)]


def short_side(lower, upper):
    return f"img_rand_resize_lower: {lower} img_rand_resize_upper: {upper} "


@pytest.mark.parametrize(
    ("text", "sizes"),
    [
        (short_side(10, 12), {(10, 15), (11, 17), (12, 18)}),
        (short_side(4, 4), {(8, 8)}),
        (short_side(40, 40), {(20, 30)}),
        (short_side(40, 40) + "allow_upscale: true", {(40, 60)}),
        (
            short_side(10, 10) + "rand_resize_ratio_lower: 1 rand_resize_ratio_upper: 1.2",
            {(10, 10), (10, 11), (10, 12)},
        ),
        ("vertical_stretch_lower: 0.9", {(18, 30), (19, 30), (20, 30)}),
        ("horizontal_stretch_lower: 0.5 horizontal_stretch_upper: 0.5", {(20, 15)}),
        ("random_resize_param { min_size: 10 max_size: 12 }", {(10, 15), (11, 16), (12, 18)}),
        ("random_resize_param { min_size: 29 }", {(29, 43), (30, 45)}),
        ("random_aspect_ratio_param { min_area_ratio: 0.1 max_area_ratio: 0.5 }", {(8, 8)}),
        ("random_aspect_ratio_param { min_area_ratio: 1 }", {(8, 12)}),  # no square fits
    ],
)
def test_sizes(text, sizes):
    assert {image.shape[:2] for image in resized(text)} == sizes


@pytest.mark.parametrize(
    ("text", "size", "methods"),
    [
        (short_side(10, 10), (15, 10), ["NEAREST"]),
        (short_side(10, 10) + "interpolation_algo_down: INTER_AREA", (15, 10), ["AREA"]),
        (short_side(40, 40) + "allow_upscale: true", (60, 40), ["CUBIC"]),
        ("random_resize_param { min_size: 14 max_size: 14 }", (21, 14), ["LINEAR"]),
        (
            "random_resize_param { min_size: 14 max_size: 14 "
            "resize_param { interp_mode: [CUBIC, LANCZOS4] } }",
            (21, 14),
            ["CUBIC", "LANCZOS4"],
        ),
    ],
)
def test_interpolation(text, size, methods):
    cv2 = opencv()
    expected = [cv2.resize(IMAGE, size, interpolation=getattr(cv2, f"INTER_{m}")) for m in methods]
    assert {image.tobytes() for image in resized(text, count=20)} == set(map(bytes, expected))


def test_random_areas_span_their_ranges():
    coordinates = np.dstack(np.mgrid[:200, :200]).astype(np.float32)
    text = "min_area_ratio: 0.1 max_area_ratio: 0.4 aspect_ratio_change: 0.75"
    images = np.array(resized(f"random_aspect_ratio_param {{ {text} }}", coordinates))
    rows, columns = ((images[:, -1, -1] - images[:, 0, 0]) * 8 / 7).T
    areas, ratios = rows * columns / 200**2, np.log(rows / columns) / np.log(0.75)
    np.testing.assert_allclose([areas.min(), areas.max()], [0.1, 0.4], atol=0.01)
    np.testing.assert_allclose([ratios.min(), ratios.max()], [-2, 2], atol=0.15)
    assert images.min() < 10 and images.max() > 190


def test_nvcaffe_subtracts_the_centre_of_the_mean_file():
    write_lmdb("flat", [datum(np.full((2, 12, 16), 200, np.uint8))])
    mean = FIXTURES / "mean.binaryproto"
    net = make_net(
        database("flat", "batch_size: 5", f'{short_side(8, 10)} crop_size: 6 mean_file: "{mean}"')
    )
    expected = 200 - binaryproto.read_blob(str(mean))[..., 1:7, 1:7]
    np.testing.assert_allclose(batches(net, 1)[0], np.broadcast_to(expected, (5, 2, 6, 6)), 1e-6)


def test_a_short_side_and_an_oblong_crop():
    write_image_list("list.txt", [IMAGE])
    net = make_net(
        image_data("list.txt", "short_side: 9", "crop_h: 5 crop_w: 11"), phase=schema.TEST
    )
    expected = opencv().resize(IMAGE, (13, 9))[2:7, 1:12]
    np.testing.assert_array_equal(batches(net, 1)[0, 0], expected.transpose(2, 0, 1))


def test_records_of_many_channels_are_resized():
    planes = np.broadcast_to(np.arange(6, dtype=np.uint8)[:, None, None], (6, 13, 17))
    write_lmdb("deep", [datum(planes)])
    options = short_side(9, 9) + "crop_size: 8 interpolation_algo_down: INTER_AREA"
    found = batches(make_net(database("deep", "batch_size: 1", options)), 1)
    np.testing.assert_array_equal(found[0, 0], planes[:, :8, :8])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("crop_h: 4", "give both crop_h and crop_w"),
        (short_side(8, 9), "needs a crop_size"),
        (short_side(9, 8) + "crop_size: 4", "img_rand_resize_upper that is no smaller"),
        ("crop_size: 4 random_resize_param {} random_aspect_ratio_param {}", "give only one"),
        ("crop_size: 4 random_resize_param { min_size: 9 max_size: 8 }", "larger than max_size"),
        ("crop_size: 4 random_aspect_ratio_param { aspect_ratio_change: 0 }", "must be above 0"),
        ("crop_size: 4 vertical_stretch_upper: inf", "must be a finite number"),
        (short_side(99999, 99999) + "crop_size: 4 allow_upscale: true", "00000000.*the limit"),
    ],
)
def test_bad_resizes(text, message):
    with pytest.raises(UserError, match=message):
        make_net(database("train_lmdb", "batch_size: 1", text))
