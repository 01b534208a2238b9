"""Convolutions that run inside others share scratch memory, which may hold anything."""

from dataclasses import replace

import numpy as np
import pytest

from mpicaffe.engines.cpu import scratch
from mpicaffe.engines.cpu.vector_ir import HAS_AVX2
from mpicaffe.engines.operations import ConvolutionSpec
from tests.support.convolutions import both_passes
from tests.support.nets import engine
from tests.support.results import assert_close
from tests.support.threads import threads_even_for_little_work  # noqa: F401

pytestmark = pytest.mark.skipif(not HAS_AVX2, reason="other algorithms are chosen")


def describe(shape, outputs, kernel, stride=1, pad=0, dilation=1, groups=1):
    axes = len(shape) - 2
    window = (
        tuple(np.broadcast_to(each, axes).tolist()) for each in (kernel, stride, pad, dilation)
    )
    return ConvolutionSpec(shape, outputs, groups, *window, bias=False)


SPARSE_TAPS = {"pad": (1, 2, 2), "dilation": (1, 2, 2)}
NESTED = {
    "on sub-grids on stacked frames": describe((1, 32, 3, 15, 15), 96, 3, **SPARSE_TAPS),
    "on sub-grids on pairs of frames": describe((1, 64, 4, 23, 23), 64, 3, **SPARSE_TAPS),
    "by phase on stacked frames": describe((1, 2, 4, 67, 67), 64, (2, 11, 11), (1, 4, 4)),
    "on stacked frames on stacked frames": describe((1, 4, 3, 3, 12, 12), 32, (2, 2, 3, 3)),
    "repeated on stacked frames": describe((2, 6, 4, 5, 7), 24, (2, 3, 3), groups=6),
    "direct": describe((2, 3, 5, 9, 9), 21, 3, stride=2),  # its dx comes from stacked frames
    "im2col": describe((3, 256, 13, 14), 256, 1, stride=2),  # a residual net's shortcut
}


def spoil_scratch(monkeypatch, byte):
    """Every request fills its whole slot, which also ruins what an outer operation has there."""
    find = scratch._buffer

    def spoilt(slot, size):
        memory = find(slot, size)
        memory[:] = byte
        return memory

    monkeypatch.setattr(scratch, "_buffer", spoilt)
    monkeypatch.setattr(scratch, "_memory", scratch._Memory())
    monkeypatch.setattr(scratch, "_MOST_VIEWS", 0)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("name", NESTED)
def test_results_do_not_depend_on_what_scratch_memory_held(name, transposed):
    spec = replace(NESTED[name], transposed=transposed)
    op, runs = engine(threads=3).prepare(spec), []
    assert op.name.endswith(name.replace("pairs of", "stacked") if transposed else name)
    for byte in (0, 255):  # zeros, and NaN
        with pytest.MonkeyPatch.context() as patch:
            spoil_scratch(patch, byte)
            runs.append(both_passes(op))
    expected = both_passes(engine("reference").prepare(spec))
    for first, second, wanted in zip(*runs, expected, strict=True):
        np.testing.assert_array_equal(first, second)
        assert_close(second, wanted, 3e-5)
