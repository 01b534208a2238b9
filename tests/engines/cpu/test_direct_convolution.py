"""The direct convolution against the reference, also on shapes that other algorithms would get."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mpicaffe.engines.cpu.convolution import direct, direct_pieces
from mpicaffe.engines.cpu.convolution.direct import DirectConvolution
from mpicaffe.engines.layout import Layout
from mpicaffe.engines.operations import ConvolutionSpec
from mpicaffe.engines.shelves import Shelf
from tests.support.nets import engine
from tests.support.results import assert_close
from tests.support.threads import threads_even_for_little_work  # noqa: F401

sizes = st.integers
channel_counts = st.sampled_from([1, 3, 5, 8, 16, 21, 40, 70, 130])


def images(shape, fill):
    return Layout.CHANNELS_LAST.view(np.float32(fill(math.prod(shape))), shape)


def operands(spec):
    normal = np.random.default_rng(0).standard_normal
    x, dy = images(spec.input_shape, normal), images(spec.output_shape, normal)
    return x, np.float32(normal(spec.weight_shape)), np.float32(normal(spec.outputs)), dy


def results(op, x, weights, bias, dy):
    """They start as NaN, which shows an element that is not set, or that is added to."""
    y, dx, dweights = (np.full_like(each, np.nan) for each in (dy, x, weights))
    op.forward(x, weights, bias if op.spec.bias else None, y)
    op.backward(x, weights, dy, dx, dweights)
    return y, dx, dweights


def check(spec, threads=1, edit=None):
    arrays = operands(spec)
    if edit:
        edit(*arrays)
    found = results(DirectConvolution(spec, engine(threads=threads)), *arrays)
    with np.errstate(invalid="ignore"):
        expected = results(engine("reference").prepare(spec), *arrays)
    for ours, theirs in zip(found, expected, strict=True):
        finite = np.isfinite(theirs)
        np.testing.assert_array_equal(ours[~finite], theirs[~finite])
        np.testing.assert_array_equal(ours[theirs == 0], 0)
        assert_close(np.where(finite, ours, 0), np.where(finite, theirs, 0), 2e-5)


def square(shape, outputs, kernel, stride, pad, groups=1):
    window = ((size, size) for size in (kernel, stride, pad, 1))
    return ConvolutionSpec(shape, outputs, groups, *window, bias=True, relu=True)


@st.composite
def specs(draw):
    axes, groups = draw(st.sampled_from([2, 2, 2, 3])), draw(st.sampled_from([1, 1, 2, 3]))
    spans = [(1, 7 - axes), (1, 4), (0, 4), (1, 3), (0, 20 - 5 * axes)]
    kernel, stride, pad, dilation, room = (draw(st.tuples(*[sizes(*s)] * axes)) for s in spans)
    windows = zip(kernel, dilation, pad, room, strict=True)
    image = [max(1, d * (k - 1) + 1 - 2 * p + r) for k, d, p, r in windows]
    shape = (draw(sizes(1, 2)), groups * draw(channel_counts), *image)
    options = {"bias": draw(st.booleans()), "relu": draw(st.booleans())}
    outputs = groups * draw(channel_counts)
    return ConvolutionSpec(shape, outputs, groups, kernel, stride, pad, dilation, **options)


@settings(max_examples=60)
@given(specs(), sizes(1, 4))
def test_any_shape_agrees(spec, threads):
    check(spec, threads)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    "spec",
    [
        square((2, 3, 70, 101), 70, 7, 2, 3),
        square((1, 40, 60, 90), 16, 3, 1, 1),
        square((3, 600, 9, 9), 24, 1, 2, 0),
        square((2, 130, 35, 35), 130, 3, 2, 1),
    ],
    ids=["stem", "deep_by_position", "deep_single_tap", "by_tap"],
)
def test_several_chunks_and_blocks_agree(spec, threads):
    check(spec, threads)


@pytest.mark.parametrize("threads", [1, 2])
def test_weights_that_are_packed_a_part_at_a_time_agree(threads, monkeypatch):
    monkeypatch.setattr(direct, "_MOST_PACKED", 1)
    check(square((1, 600, 4, 5), 594, 2, 1, 1, groups=3), threads)


@pytest.mark.parametrize("channels", [16, 130])
@pytest.mark.parametrize("value", [1, np.nan, np.inf, -np.inf])
def test_a_lone_value_reaches_only_its_windows(channels, value):
    def edit(x, weights, bias, dy):
        x[...] = dy[...] = bias[...] = 0
        x[1, 2, 4, 5] = dy[0, 3, 2, 2] = value

    check(square((2, channels, 21, 21), 21, 3, 2, 1), edit=edit)


def test_still_weights_are_packed_once_for_each_direction(monkeypatch):
    spec = square((1, 16, 9, 9), 16, 3, 2, 1)
    arrays, op = operands(spec), DirectConvolution(spec, engine())
    expected, shelf = results(op, *arrays), Shelf(arrays[1])
    for _ in range(2):
        results(op, *arrays)
    monkeypatch.delattr(direct.direct_weights, "pack")
    for found, wanted in zip(results(op, *arrays), expected, strict=True):
        np.testing.assert_array_equal(found, wanted)
    assert len(shelf.items) == 2


@pytest.mark.parametrize("cut", [direct_pieces.by_tap, direct_pieces.by_position])
@given(sizes(1, 30), sizes(1, 9), sizes(1, 6), sizes(0, 9), sizes(1, 4), st.booleans())
def test_pieces_hold_each_meeting_once(cut, outputs, kernel, stride, pad, dilation, turned):
    inputs = max(1, outputs * stride - 1 + dilation * (kernel - 1) + 1 - 2 * pad)
    axis, found = direct_pieces.Axis(inputs, outputs, kernel, stride, pad, dilation, turned), []
    for first, count, step, source_step, tap, taps, tap_step, tap_source_step, source in cut(axis):
        for i, t in itertools.product(range(count), range(taps)):
            ends = first + i * step, source + i * source_step + t * tap_source_step
            found.append((tap + t * tap_step, *(ends[::-1] if turned else ends)))
    pairs = itertools.product(range(kernel), range(outputs))
    meetings = [(tap, at, at * stride - pad + tap * dilation) for tap, at in pairs]
    assert sorted(found) == [each for each in meetings if 0 <= each[2] < inputs]
