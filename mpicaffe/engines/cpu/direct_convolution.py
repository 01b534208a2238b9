"""Any convolution in float32, as matrix products that read the images where they lie.

Forward makes a target from a source. So does the input's gradient, with the two turned round.
"""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numpy import ndarray

from mpicaffe.engines import operations
from mpicaffe.engines.cpu import direct_pieces, direct_weights
from mpicaffe.engines.cpu.convolution import ChannelsLastConvolution
from mpicaffe.engines.cpu.direct_kernel import Grid, Work, convolve
from mpicaffe.engines.cpu.direct_weights import Panels
from mpicaffe.engines.cpu.indexed_tile import BIAS, PANEL, RELU, ROWS, STEPS_PER_FETCH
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
        axes = [
            direct_pieces.Axis._make((*each, turned))
            for each in zip(*grids, kernel, stride, _three(spec.pad, 0), dilation, strict=False)
        ]
        sources, targets = seen.channels // spec.groups, made.channels // spec.groups
        lines, taps = spec.input_shape[0] * made.depth * made.height, math.prod(kernel)

        products = math.prod(spec.output_shape) * math.prod(spec.weight_shape[1:])
        threads = max(1, min(op.engine.threads, products // _LEAST_PER_THREAD))
        blocks = self._blocks = list(_blocks(spec.groups, sources, targets, taps, threads))
        # Each team goes through all the weights, and each slice through all of the source.
        has_few_pixels = lines < threads or math.prod(seen[:3]) * shapes[0][0] < taps * targets
        slices = math.gcd(threads, blocks[0].count) if has_few_pixels else 1
        self._teams = min(threads // slices, lines)

        phases = math.prod(stride[1:]) if turned else 1
        line = made.width * made.channels + math.prod(seen) // (made.depth * made.height)
        chunk = max(_CHUNK_ELEMENTS // line, -(-_FEWEST_PIXELS * phases // made.width))
        chunk = min(chunk, -(-lines // self._teams))
        # By position, each piece at an edge leaves a tile half empty. By tap, all tiles are added.
        self._pieces = [direct_pieces.by_position(axis) for axis in axes]
        wasted = math.prod(map(len, self._pieces)) * ROWS / 2 / (chunk * made.width)
        overlaps = taps > 1 and (sources >= _DEEP or wasted > _ADDING_COST / sources)
        if overlaps:
            self._pieces = [direct_pieces.by_tap(axis) for axis in axes]
        fetches = made.width * taps * sources // (phases * ROWS * STEPS_PER_FETCH) or 1
        self._work = Work(lines, chunk, slices, kernel[1], kernel[2], int(overlaps), 0, 0, fetches)

    def convolve(
        self, source: ndarray, filters: ndarray, bias: ndarray | None, relu: bool, target: ndarray
    ) -> None:
        flags = BIAS * (bias is not None) + RELU * relu
        for panels in self._blocks:
            packed = scratch("weights", panels.count * panels.size, _FLOAT)
            parts, space = self._conversion(panels)
            direct_weights.pack(parts, filters, packed, space, panels, self._is_turned)
            arrays = (source, target, packed, packed if bias is None else bias)
            self._run(arrays, panels, self._work, flags)

    def learn(self, source: ndarray, target: ndarray, filters: ndarray) -> None:
        for panels in self._blocks:
            sums = scratch("sums", self._teams * panels.count * panels.size, _FLOAT)
            packs = panels.taps * panels.sources > _FEW_ROWS or panels.targets % LANES > 0
            work = self._work._replace(learns=1, packs=int(packs))
            self._run((source, target, sums, sums), panels, work, 0)
            parts, space = self._conversion(panels)
            direct_weights.unpack(parts, sums, filters, space, panels)

    def _run(self, arrays: tuple[ndarray, ...], panels: Panels, work: Work, flags: int) -> None:
        parts, pixels = self._teams * work.slices, work.chunk * self._grids[1].width
        packed = work.packs * pixels * PANEL * -(-panels.count // work.slices)
        spaces = scratch("patches", (parts, packed), _FLOAT)
        tables = scratch("offsets", (parts, 2 * (pixels + panels.taps * panels.sources)), _OFFSET)
        convolve(parts, *arrays, spaces, tables, *self._pieces, *self._grids, panels, work, flags)

    def _conversion(self, panels: Panels) -> tuple[int, ndarray]:
        parts = parts_for(self._engine, panels.count * panels.size)
        return parts, scratch("packed", parts * direct_weights.SPACE, _FLOAT)


def _three(sizes: Shape, missing: int = 1) -> Shape:
    return (missing,) * (3 - len(sizes)) + sizes


def _blocks(groups: int, sources: int, targets: int, taps: int, threads: int) -> Iterator[Panels]:
    """The panels, as many at a time as are packed together."""
    in_group = -(-targets // PANEL)
    tap = (sources | 1) * PANEL  # an odd stride spreads over all cache sets
    count, most = groups * in_group, max(_MOST_PACKED // (taps * tap * threads), 4) * threads
    for first in range(0, count, most):
        own = min(most, count - first)
        yield Panels(first, own, in_group, taps * tap, tap, taps, sources, targets)
