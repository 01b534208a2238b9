"""Convolutions that are turned into plain ones, against the reference."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from mpicaffe.engines.cpu.convolution.mosaic import MosaicConvolution, mosaic_spec
from mpicaffe.engines.cpu.convolution.phases import PhaseConvolution, phase_spec
from mpicaffe.engines.operations import ConvolutionSpec
from tests.support.convolutions import assert_agrees, pairs
from tests.support.nets import engine, make_net
from tests.support.results import assert_close
from tests.support.special_values import RELU, check_not_finite, convolution, noise, passes
from tests.support.threads import threads_even_for_little_work  # noqa: F401


@settings(max_examples=40)
@given(pairs(1, 14), pairs(1, 4), pairs(0, 9), pairs(1, 7), st.integers(1, 2))
def test_a_mosaic_of_any_geometry_agrees(image, kernel, pad, dilation, groups):
    spec = ConvolutionSpec((2, 10, *image), 6, groups, kernel, (1, 1), pad, dilation, bias=True)
    assume(min(spec.output_shape) > 0 and max(dilation) > 1)
    assert_agrees(MosaicConvolution, spec)


def test_neighbouring_sub_grids_share_their_padding():
    spec = ConvolutionSpec((1, 8, 41, 33), 8, 1, (3, 3), (1, 1), (12, 2), (12, 2), bias=False)
    assert mosaic_spec(spec).output_shape[2:] == (41 + 11, 33 + 1)


@settings(max_examples=40)
@given(pairs(1, 14), pairs(1, 7), pairs(1, 4), pairs(0, 5), st.integers(1, 2), st.booleans())
def test_phases_of_any_geometry_agree(image, kernel, stride, pad, groups, transposed):
    spec = ConvolutionSpec((2, 6, *image), 10, groups, kernel, stride, pad, (1, 1), not transposed)
    spec = replace(spec, transposed=transposed)
    assume(min(spec.output_shape) > 0 and phase_spec(spec))
    assert_agrees(PhaseConvolution, spec)


def transposed(shape, options):
    return convolution(shape, options, "Deconvolution")


STRIDED = "num_output: 64 kernel_size: 11 stride: 4 pad: 2"
CLIPS = "num_output: 64 kernel_size: [2, 11, 11] stride: [1, 4, 4] pad: [0, 2, 2]"
DILATED = "num_output: 96 kernel_size: 3 pad: 2 dilation: 2"
CHOSEN = {
    "dilated": ("on sub-grids", convolution((3, 96, 15, 15), DILATED)),
    "dilated_transposed": ("on sub-grids", transposed((3, 96, 15, 15), DILATED)),
    "strided": ("by phase", convolution((3, 4, 67, 67), STRIDED)),
    "strided_clips": ("by phase", convolution((1, 2, 4, 67, 67), CLIPS)),
    "strided_transposed": ("by phase", transposed((3, 64, 14, 14), STRIDED.replace("64", "4"))),
}


def black_but_for_a_patch(shape):
    images = np.zeros(shape)
    images[..., 1:4, 2:4] = noise(images[..., 1:4, 2:4].shape)
    return images


@pytest.mark.parametrize("case", CHOSEN)
def test_black_margins_stay_black(case):
    name, text = CHOSEN[case]
    assert name in make_net(text + RELU).steps[1].implementation
    (values, gradients), found = (
        passes(text + RELU, engine(kind), black_but_for_a_patch) for kind in ("reference", "tuned")
    )
    np.testing.assert_array_equal(found[0]["y"] == 0, values["y"] == 0)
    for key in values:
        assert_close(found[0][key], values[key], what=key)
        assert_close(found[1][key], gradients[key], what=key)


@pytest.mark.parametrize("value", [np.nan, -np.inf])
@pytest.mark.parametrize("case", CHOSEN)
def test_values_that_are_not_finite_pass_as_through_the_reference(case, value):
    check_not_finite(CHOSEN[case][1], engine("tuned"), value)
