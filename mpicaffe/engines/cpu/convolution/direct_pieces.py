"""Along one axis of a convolution: which taps of the filter meet which positions.

A piece is some evenly spaced positions of the target and some evenly spaced taps, such that each
of those taps finds an element of the source for each of those positions. The pieces hold every
such pair once. So no padding is ever read, nor the gaps that a stride leaves in a gradient.
"""

import functools
import itertools
import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

# The columns of a table of pieces: two runs, each with the step that it makes in the source.
FIRST, COUNT, STEP, SOURCE_STEP, TAP, TAPS, TAP_STEP, TAP_SOURCE_STEP, SOURCE = range(9)


class Axis(NamedTuple):
    inputs: int
    outputs: int
    kernel: int
    stride: int
    pad: int
    dilation: int
    turned: bool  # the source is the output's gradient, and the target the input's


@functools.lru_cache(maxsize=4096)
def by_tap(axis: Axis) -> np.ndarray:
    """A piece for each tap, with all the positions that it reaches."""
    reached = ((_reach(axis, tap), [tap]) for tap in range(axis.kernel))
    return _table(axis, [piece for piece in reached if piece[0]])


@functools.lru_cache(maxsize=4096)
def by_position(axis: Axis) -> np.ndarray:
    """Each position is in one piece, with all of its taps, of which there may be none."""
    size, step = (axis.inputs, axis.stride) if axis.turned else (axis.outputs, 1)
    phases: dict[int, dict[int, range]] = defaultdict(dict)
    for tap in range(axis.kernel):
        if reach := _reach(axis, tap):
            phases[reach.start % step][tap] = reach
    pieces = []
    for phase in range(min(step, size)):
        reaches, positions = phases[phase], range(phase, size, step)
        edges = {
            edge for run in (positions, *reaches.values()) for edge in (run[0], run[-1] + step)
        }
        for start, stop in itertools.pairwise(sorted(edges)):
            taps = [tap for tap, reach in reaches.items() if start in reach]
            pieces.append((range(start, stop, step), taps))
    return _table(axis, pieces)


def _reach(axis: Axis, tap: int) -> range:
    """The positions in the target to which that tap adds."""
    stride, shift = axis.stride, tap * axis.dilation - axis.pad
    first = max(0, -(shift // stride))
    stop = min(axis.outputs, -((shift - axis.inputs) // stride))
    if axis.turned:
        return range(first * stride + shift, stop * stride + shift, stride)
    return range(first, stop)


def _table(axis: Axis, pieces: list[tuple[range, list[int]]]) -> np.ndarray:
    stride, dilation = axis.stride, axis.dilation
    common = math.gcd(stride, dilation)
    steps = (stride, 1) if axis.turned else (1, stride)
    tap_steps = (stride // common, -dilation // common) if axis.turned else (1, dilation)
    rows = []
    for positions, taps in pieces:
        first, tap = positions[0], min(taps, default=0)
        shift = tap * dilation - axis.pad
        source = (first - shift) // stride if axis.turned else first * stride + shift
        rows.append((first, len(positions), *steps, tap, len(taps), *tap_steps, source))
    return np.array(rows, np.intp).reshape(-1, SOURCE + 1)
