"""Convolution over up to three axes in float32, by products that read images where they lie.

Forward makes a target from a source. So does the input's gradient, with the two turned round.
"""

import math
from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np
from numpy import ndarray

from mpicaffe.engines import operations
from mpicaffe.engines.cpu.convolution import direct_pieces, direct_weights
from mpicaffe.engines.cpu.convolution.base import ChannelsLastConvolution
from mpicaffe.engines.cpu.convolution.direct_kernel import (
    LEARN,
    OVERLAP,
    PACK,
    Grid,
    Work,
    convolve,
)
from mpicaffe.engines.cpu.convolution.direct_weights import Panels
from mpicaffe.engines.cpu.convolution.im2col import Im2colConvolution
from mpicaffe.engines.cpu.convolution.indexed_tile import BIAS, PANEL, RELU, ROWS, STEPS_PER_FETCH
from mpicaffe.engines.cpu.convolution.stacked_frames import StackedFrames
from mpicaffe.engines.cpu.derived import derived
from mpicaffe.engines.cpu.jit import parts_for
from mpicaffe.engines.cpu.scratch import scratch
from mpicaffe.engines.cpu.simd import LANES
from mpicaffe.engines.layout import Shape, flat

_CHUNK_ELEMENTS = 48 * 1024  # of the source and the target: a part of the level 2 cache
_FEWEST_PIXELS = 128  # each chunk goes through all the weights
_MOST_PACKED = 1 << 21  # elements of the weights at a time, so that they stay in cache
_LEAST_PER_THREAD = 1 << 20  # multiplications
_ADDING_COST = 5  # of adding a tile to the target, in steps of its product
_DEEP = 128  # channels, beside which that cost is small
_FEW_ROWS = 160  # of a panel: too few to repay a copy of the gradient that they all meet
_FLOAT, _OFFSET = np.dtype(np.float32), np.dtype(np.intp)


class DirectConvolution(ChannelsLastConvolution, operations.TwoPassConvolution):
    name = "direct"

    def forward(self, x: ndarray, weights: ndarray, bias: ndarray | None, y: ndarray) -> None:
        self._forward.convolve(flat(x), flat(weights), bias, self.spec.relu, flat(y))

    def backward_input(self, dy: ndarray, weights: ndarray, dx: ndarray) -> None:
        spec = self.spec
        if spec.input_shape[1] <= LANES // 2 and spec.groups == 1:
            # The channels would leave the vectors half empty, but whole patches fill them.
            unfolding = Im2colConvolution if len(spec.kernel) == 2 else StackedFrames
            unfolding(spec, self.engine).backward(dx, weights, dy, dx, None)
        else:
            self._turned.convolve(flat(dy), flat(weights), None, False, flat(dx))

    def backward_weights(self, x: ndarray, dy: ndarray, dweights: ndarray) -> None:
        self._forward.learn(flat(x), flat(dy), flat(dweights))

    @cached_property
    def _forward(self) -> "_Pass":
        return _Pass(self, turned=False)

    @cached_property
    def _turned(self) -> "_Pass":
        return _Pass(self, turned=True)


class _Pass:
    """How the work in one direction is cut up."""

    def __init__(self, op: DirectConvolution, *, turned: bool) -> None:
        spec, self._engine, self._is_turned = op.spec, op.engine, turned
        shapes = spec.input_shape, spec.output_shape
        grids = [Grid._make((*_three(shape[2:]), shape[1])) for shape in shapes]
        seen, made = self._grids = grids[::-1] if turned else grids
        kernel, stride, dilation = map(_three, (spec.kernel, spec.stride, spec.dilation))
        sources, targets = seen.channels // spec.groups, made.channels // spec.groups
        lines, taps = spec.input_shape[0] * made.depth * made.height, math.prod(kernel)

        products = math.prod(spec.output_shape) * math.prod(spec.weight_shape[1:])
        threads = max(1, min(op.engine.threads, products // _LEAST_PER_THREAD))
        self._blocks = list(_blocks(spec.groups, sources, targets, taps, threads))
        source_size = spec.input_shape[0] * math.prod(seen)
        slices = _slices(threads, self._blocks[0], lines, source_size)
        self._teams = min(threads // slices, lines)

        phases = math.prod(stride[1:]) if turned else 1  # each tap reaches only one
        line = made.width * made.channels + source_size // lines
        chunk = max(_CHUNK_ELEMENTS // line, -(-_FEWEST_PIXELS * phases // made.width))
        chunk = min(chunk, -(-lines // self._teams))
        fetches = made.width * taps * sources // (phases * ROWS * STEPS_PER_FETCH)
        self._work = Work(lines, chunk, slices, kernel[1], kernel[2], fetches)

        windows = zip(*grids, kernel, stride, _three(spec.pad, 0), dilation, strict=False)
        axes = [direct_pieces.Axis._make((*window, turned)) for window in windows]
        self._pieces = [direct_pieces.by_position(axis) for axis in axes]
        # By position, each piece at an edge leaves a tile half empty. By tap, all tiles are added.
        wasted = math.prod(map(len, self._pieces)) * ROWS / 2 / (chunk * made.width)
        self._overlaps = taps > 1 and (sources >= _DEEP or wasted > _ADDING_COST / sources)
        if self._overlaps:
            self._pieces = [direct_pieces.by_tap(axis) for axis in axes]

    def convolve(
        self, source: ndarray, filters: ndarray, bias: ndarray | None, relu: bool, target: ndarray
    ) -> None:
        flags = BIAS * (bias is not None) + RELU * relu + OVERLAP * self._overlaps
        for panels in self._blocks:
            how, fill = ("direct", panels, self._is_turned), partial(self._pack, filters, panels)
            packed = derived(filters, how, panels.number * panels.size, fill, "weights")
            self._run((source, target, packed, packed if bias is None else bias), panels, flags)

    def learn(self, source: ndarray, target: ndarray, filters: ndarray) -> None:
        for panels in self._blocks:
            sums = scratch("sums", self._teams * panels.number * panels.size, _FLOAT)
            # In place, the last vector of a ragged pixel would pass the target's end.
            packs = panels.taps * panels.sources > _FEW_ROWS or panels.targets % LANES > 0
            self._run((source, target, sums, sums), panels, LEARN + PACK * packs)
            parts, space = self._conversion(panels)
            direct_weights.unpack(parts, sums, filters, space, panels)

    def _run(self, arrays: tuple[ndarray, ...], panels: Panels, flags: int) -> None:
        work = self._work
        parts, pixels = self._teams * work.slices, work.chunk * self._grids[1].width
        packed = pixels * PANEL * -(-panels.number // work.slices) if flags & PACK else 0
        spaces = scratch("patches", (parts, packed), _FLOAT)
        tables = scratch("offsets", (parts, 2 * (pixels + panels.taps * panels.sources)), _OFFSET)
        convolve(parts, *arrays, spaces, tables, *self._pieces, *self._grids, panels, work, flags)

    def _pack(self, filters: ndarray, panels: Panels, packed: ndarray) -> None:
        parts, space = self._conversion(panels)
        direct_weights.pack(parts, filters, packed, space, panels, self._is_turned)

    def _conversion(self, panels: Panels) -> tuple[int, ndarray]:
        parts = parts_for(self._engine, panels.number * panels.size)
        return parts, scratch("packed", parts * direct_weights.SPACE, _FLOAT)


def _three(sizes: Shape, missing: int = 1) -> Shape:
    return (missing,) * (3 - len(sizes)) + sizes


def _slices(threads: int, panels: Panels, lines: int, source_size: int) -> int:
    """Each team needs lines, and goes through all the weights. Each slice reads the source."""

    def cost(slices: int) -> tuple[int, int]:
        teams = threads // slices
        return max(teams, lines), 2 * teams * panels.number * panels.size + slices * source_size

    even = math.gcd(threads, panels.number)
    return min((slices for slices in range(1, even + 1) if even % slices == 0), key=cost)


def _blocks(groups: int, sources: int, targets: int, taps: int, threads: int) -> Iterator[Panels]:
    """The panels, as many at a time as are packed together."""
    in_group = -(-targets // PANEL)
    tap = (sources | 1) * PANEL  # an odd stride spreads over all cache sets
    count, most = groups * in_group, max(_MOST_PACKED // (taps * tap * threads), 4) * threads
    for first in range(0, count, most):
        own = min(most, count - first)
        yield Panels(first, own, in_group, taps * tap, tap, taps, sources, targets)
