"""Depthwise convolution, narrow groups and the shuffle between them, against the reference."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from mpicaffe.engines.cpu.convolution.grouped import GroupedConvolution
from mpicaffe.engines.cpu.convolution.multiplier import MultiplierConvolution
from mpicaffe.engines.cpu.simd import LANES
from mpicaffe.engines.layout import Layout
from mpicaffe.engines.operations import ConvolutionSpec
from mpicaffe.engines.operations.shuffle import ShuffleSpec
from tests.support.convolutions import assert_agrees, pairs
from tests.support.nets import engine, make_net
from tests.support.results import assert_close
from tests.support.special_values import RELU, check_not_finite, convolution, passes
from tests.support.threads import threads_even_for_little_work  # noqa: F401

widths = st.sampled_from([1, 1, 1, 2, 4, LANES // 2, LANES])
group_counts = st.sampled_from([2, 3, 8, 21])
geometries = st.tuples(pairs(1, 8), pairs(1, 4), pairs(0, 5), pairs(1, 3))


@settings(max_examples=80)
@given(widths, group_counts, pairs(1, 23), geometries, st.booleans(), st.booleans())
def test_narrow_groups_of_any_geometry_agree(width, groups, image, geometry, bias, relu):
    channels = width * groups
    spec = ConvolutionSpec((2, channels, *image), channels, groups, *geometry, bias, relu=relu)
    assume(min(spec.output_shape) > 0)
    assert_agrees(GroupedConvolution, spec)


@pytest.mark.parametrize(("channels", "stride"), [(256, 1), (128, 2)])
def test_pixels_that_are_copied_for_the_sake_of_the_cache_agree(channels, stride):
    geometry = (3, 5), (1, stride), (1, 2), (1, 1)
    spec = ConvolutionSpec((2, channels, 5, 9), channels, channels // 4, *geometry, bias=True)
    assert len(GroupedConvolution(spec, engine())._copied[0])
    assert_agrees(GroupedConvolution, spec)


@pytest.mark.parametrize(("kernel", "pad"), [((7, 6), (0, 0)), ((9, 8), (1, 1))])
def test_a_filter_as_large_as_the_image_works_on_one_position(kernel, pad):
    spec = ConvolutionSpec((3, 20, 7, 6), 20, 20, kernel, (1, 1), pad, (1, 1), bias=True)
    planes = GroupedConvolution(spec, engine())._planes
    assert planes.stop - planes.start == 1
    assert_agrees(GroupedConvolution, spec)


def test_the_sums_of_many_blocks_agree():
    spec = ConvolutionSpec((3, 16, 70, 45), 16, 16, (3, 5), (1, 1), (1, 2), (1, 1), bias=False)
    assert_agrees(GroupedConvolution, spec)


@pytest.mark.parametrize(("width", "times"), [(1, 2), (1, 7), (2, 3)])
def test_channel_multipliers_agree(width, times):
    geometry = (3, 3), (1, 2), (1, 1), (1, 1)
    spec = ConvolutionSpec((3, 5 * width, 5, 7), 5 * width * times, 5, *geometry, bias=True)
    assert type(engine().prepare(spec)) is MultiplierConvolution
    assert_agrees(MultiplierConvolution, spec)


@pytest.mark.parametrize("wanted", [0, 1])
@pytest.mark.parametrize("outputs", [12, 24])
def test_either_gradient_alone_is_the_same(outputs, wanted):
    geometry = (3, 3), (2, 1), (1, 1), (1, 1)
    op = engine().prepare(ConvolutionSpec((2, 12, 6, 5), outputs, 6, *geometry, bias=False))
    random = np.random.default_rng(0)
    shapes = op.spec.input_shape, op.spec.output_shape
    x, dy = (op.layout.view(random.random(999, np.float32), shape) for shape in shapes)
    weights = random.random(op.spec.weight_shape, np.float32)
    both, alone = [np.empty_like(x), np.empty_like(weights)], [None, None]
    op.backward(x, weights, dy, *both)
    alone[wanted] = np.full_like(both[wanted], np.nan)
    op.backward(x, weights, dy, *alone)
    np.testing.assert_array_equal(alone[wanted], both[wanted])


@pytest.mark.parametrize(
    ("implementation", "options"),
    [
        ("depthwise", "num_output: 20 group: 20 kernel_size: 5 pad: 4 dilation: 2"),
        ("narrow groups", "num_output: 20 group: 5 kernel_size: 3 pad: 1"),
        ("narrow groups, repeated", "num_output: 40 group: 20 kernel_size: 3 stride: 2"),
    ],
)
def test_zeros_and_values_that_are_not_finite_stay_in_their_windows(implementation, options):
    text = convolution((2, 20, 9, 9), options) + RELU
    assert make_net(text).steps[1].implementation == implementation
    for value in (np.nan, np.inf, -np.inf):
        check_not_finite(text, engine(), value)

    def sparse(shape):
        return np.random.default_rng(0).random(shape) < 0.02

    expected, found = (passes(text, engine(name), sparse) for name in ("reference", "tuned"))
    np.testing.assert_array_equal(found[0]["y"] == 0, expected[0]["y"] == 0)
    assert_close(found[1]["x"], expected[1]["x"])


@pytest.mark.parametrize("shape", [(3, 12, 5, 3), (1, 60, 1, 1), (2, 6, 2, 3, 4), (0, 6, 2, 2)])
@pytest.mark.parametrize("groups", [1, 2, 3])
def test_a_shuffle_and_its_gradient_agree(shape, groups):
    layout, count = Layout.CHANNELS_LAST, np.prod(shape)
    x = layout.view(np.arange(count, dtype=np.float32), shape)
    expected, found, back = (np.full_like(x, np.nan) for _ in range(3))
    spec = ShuffleSpec(shape[1], groups, layout)
    engine("reference").prepare(spec).forward(x, expected)
    op = engine(threads=3).prepare(spec)
    op.forward(x, found)
    op.backward(found, back)
    assert op.name == "compiled"
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(back, x)
