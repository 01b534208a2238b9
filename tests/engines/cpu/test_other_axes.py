"""Convolutions over other than two spatial axes, against the reference."""

import numpy as np
import pytest

from mpicaffe.engines.cpu.convolution import stacked_frames, winograd_frames
from tests.support.nets import engine, make_net
from tests.support.results import assert_close
from tests.support.special_values import RELU, check_not_finite, convolution, noise, passes
from tests.support.threads import threads_even_for_little_work  # noqa: F401

CLIPS = (2, 16, 5, 12, 12)
EVEN_CLIPS = (2, 16, 6, 12, 12)
CUBE = "num_output: 32 kernel_size: 3 pad: 1"


def assert_engines_agree(text):
    expected = passes(text, engine("reference"), noise)
    for on in (engine(), engine(threads=3)):
        for found, wanted in zip(passes(text, on, noise), expected, strict=True):
            for key in wanted:
                assert_close(found[key], wanted[key], 3e-5, what=key)


def sparse(shape):
    clips = np.zeros(shape)
    clips[0, :, 2, 3:6, 2:5] = clips[1, :, -1, 7, 7] = 1
    return clips * noise(shape)


@pytest.mark.parametrize("kind", ["Convolution", "Deconvolution"])
@pytest.mark.parametrize(
    ("is_stacked", "shape", "options"),
    [
        (False, (3, 6), "num_output: 4 kernel_size: 1"),
        (False, (3, 6, 20), "num_output: 4 kernel_size: 4 stride: 2 pad: 1 group: 2"),
        (False, (2, 5, 3, 6, 7), "num_output: 4 kernel_size: [1, 3, 2] stride: [1, 2, 1]"),
        (False, (2, 5, 6, 3, 4), "num_output: 4 kernel_size: [3, 1, 1] pad: [1, 0, 0]"),
        (False, (2, 5, 6, 1, 4), "num_output: 4 kernel_size: [3, 1, 2]"),
        (True, (2, 5, 6, 3, 4), "num_output: 4 kernel_size: [3, 1, 2]"),
        (True, CLIPS, CUBE),
        (True, (3, 6, 7, 5, 4), "num_output: 6 group: 6 kernel_size: [2, 3, 3] pad: [3, 1, 1]"),
        (True, (2, 4, 9, 5, 6), "num_output: 6 group: 2 kernel_size: 2 stride: 3 dilation: 2"),
        (True, (2, 3, 4, 3, 4, 5), "num_output: 5 kernel_size: 2 pad: 1 bias_term: false"),
    ],
)
def test_they_agree_with_the_reference(monkeypatch, is_stacked, shape, options, kind):
    monkeypatch.setattr(stacked_frames, "_PIECE_ELEMENTS", (1, 1))  # several pieces
    text = convolution(shape, options, kind)
    assert ("stacked" in make_net(text).steps[1].implementation) == is_stacked
    assert_engines_agree(text)


@pytest.mark.parametrize("kind", ["Convolution", "Deconvolution"])
def test_black_parts_of_a_clip_stay_black(kind):
    text = convolution(CLIPS, CUBE, kind)
    assert "Winograd" in make_net(text).steps[1].implementation
    found, expected = (passes(text, engine(name), sparse)[0] for name in ("tuned", "reference"))
    np.testing.assert_array_equal(found["y"] == 0, expected["y"] == 0)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_values_that_are_not_finite_pass_as_through_the_reference(value):
    check_not_finite(convolution(CLIPS, CUBE) + RELU, engine("tuned"), value)


@pytest.fixture
def pairs_even_for_little_work(monkeypatch):
    monkeypatch.setattr(winograd_frames, "_FEWEST_CHANNELS", 1)
    monkeypatch.setattr(winograd_frames, "_FEWEST_VOXELS", 1)
    monkeypatch.setattr(stacked_frames, "_PIECE_ELEMENTS", (1, 1))


@pytest.mark.usefixtures("pairs_even_for_little_work")
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        (EVEN_CLIPS, CUBE),
        (CLIPS, "num_output: 16 group: 16 kernel_size: 3 pad: 1"),
        ((3, 5, 2, 3, 3), "num_output: 7 kernel_size: 3 pad: 1 bias_term: false"),
        ((2, 6, 9, 5, 4), "num_output: 4 group: 2 kernel_size: [3, 2, 3] stride: [1, 2, 1]"),
        ((1, 3, 2, 4, 4), "num_output: 3 kernel_size: 3 pad: [4, 0, 1]"),
    ],
)
def test_pairs_of_frames_agree_with_the_reference(shape, options):
    text = convolution(shape, options) + RELU
    assert "pairs" in make_net(text).steps[1].implementation
    assert_engines_agree(text)


@pytest.mark.usefixtures("pairs_even_for_little_work")
@pytest.mark.parametrize("taps", [3, 2])
def test_pairs_of_frames_keep_zeros_even_with_masked_filters(taps):
    def mask(blobs):
        blobs["y/0"].data[:, :, taps:] = 0

    found, expected = (
        passes(convolution(EVEN_CLIPS, CUBE), engine(name), sparse, edit=mask)[0]
        for name in ("tuned", "reference")
    )
    np.testing.assert_array_equal(found["y"] == 0, expected["y"] == 0)


@pytest.mark.usefixtures("pairs_even_for_little_work")
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_values_that_are_not_finite_pass_through_pairs_of_frames(value):
    check_not_finite(convolution(EVEN_CLIPS, CUBE) + RELU, engine("tuned"), value)
