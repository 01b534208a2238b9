"""Depthwise convolution, and groups that are no wider than a vector, for any filter.

The kernels go through the planes of `grouped_planes.py` in bands of positions, and through a band
one vector of channels at a time. Padding points at a pixel of zeros, so no tap tests for a border.
Backward makes both gradients in one pass.
"""

import functools
import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numba import intp
from numpy import ndarray

from mpicaffe.engines.cpu.convolution.base import ChannelsLastConvolution
from mpicaffe.engines.cpu.convolution.grouped_planes import (
    LONGEST_RUN,
    PADDING,
    Planes,
    Run,
    planes_of,
)
from mpicaffe.engines.cpu.convolution.grouped_tiles import (
    BACKWARD_POSITIONS,
    FORWARD_POSITIONS,
    backward_tile,
    forward_tile,
    pointer,
)
from mpicaffe.engines.cpu.convolution.indexed_tile import fetch
from mpicaffe.engines.cpu.derived import derived
from mpicaffe.engines.cpu.jit import inline, kernel, parts_for, share
from mpicaffe.engines.cpu.scratch import scratch
from mpicaffe.engines.cpu.simd import LANES, load, splat, store
from mpicaffe.engines.layout import Shape, flat
from mpicaffe.engines.operations import ConvolutionSpec

_BAND = 2 * FORWARD_POSITIONS  # they meet a vector's weights while those are in the level 1 cache
_BLOCK = 1024  # positions that are summed on their own, since long sums round worse
_LINE = 16  # elements in a cache line
_CROWDED = 256  # elements: pixels a multiple of this apart evict each other from that cache
_WINDOW = FORWARD_POSITIONS + LONGEST_RUN - 1  # pixels that a run reads for a tile

Bands = tuple[int, int, int]  # positions: the first, the end, and how far prefetching is ahead


def has_narrow_groups(spec: ConvolutionSpec) -> bool:
    is_square = spec.groups > 1 and spec.outputs == spec.input_shape[1]
    return is_square and LANES % spec.weight_shape[1] == 0


class _Packing(NamedTuple):
    shape: Shape  # of the weights
    taps: tuple[Shape, ...]  # for each phase of the target
    backward: bool


class _Pass(NamedTuple):
    runs: ndarray  # a row for each phase of the target: its first weight, then as a tile wants them
    packing: _Packing
    bands: Bands


class GroupedConvolution(ChannelsLastConvolution):
    @property
    def name(self) -> str:  # type: ignore[override]
        return "depthwise" if self.spec.weight_shape[1] == 1 else "narrow groups"

    def forward(self, x: ndarray, weights: ndarray, bias: ndarray | None, y: ndarray) -> None:
        planes, (runs, packing, bands), parts = self._planes, self._forward_pass, self._parts
        if bias is None or len(bias) < LANES:
            bias = self._zeros if bias is None else np.resize(bias, LANES)
        arrays = (self._readable(x), _pack(weights, packing), bias, self.spec.relu, flat(y))
        sources = scratch("offsets", (parts, planes.inputs.size), planes.inputs.dtype)
        tables = (planes.inputs, planes.outputs, self._zeros, sources, runs)
        copies = scratch("packed", (parts, len(self._copied[0]) * LANES), x.dtype)
        _forward(parts, *arrays, *tables, copies, *self._copied, bands, self._sizes)

    def backward(
        self,
        x: ndarray,
        weights: ndarray,
        dy: ndarray,
        dx: ndarray | None,
        dweights: ndarray | None,
    ) -> None:
        planes, (runs, packing, bands), parts = self._planes, self._backward_pass, self._parts
        dy, packed = self._readable(dy), _pack(weights, packing)
        sums = scratch("sums", (parts, 2, len(packed)), dy.dtype)
        x, dx = dy[:0] if dweights is None else flat(x), dy[:0] if dx is None else flat(dx)
        sources = scratch("offsets", (parts, planes.outputs.size), planes.outputs.dtype)
        tables = (planes.inputs, planes.outputs, self._zeros, sources, runs)
        _backward(parts, x, packed, dy, dx, sums, *tables, bands, self._sizes)
        if dweights is not None:
            _unpack(1, sums, _weight_order(packing), len(weights), flat(dweights))

    def _readable(self, images: ndarray) -> ndarray:
        """Flat, with a whole vector at its last pixel."""
        if self.spec.outputs >= LANES:
            return flat(images)
        longer = scratch("patches", images.size + LANES, images.dtype)
        longer[: images.size] = flat(images)
        return longer

    @cached_property
    def _zeros(self) -> ndarray:
        return self.engine.zeros(max(LANES, self.spec.outputs))

    @cached_property
    def _planes(self) -> Planes:
        return planes_of(self.spec, FORWARD_POSITIONS)

    @cached_property
    def _parts(self) -> int:
        return parts_for(self.engine, math.prod(self.spec.input_shape) * self._sizes[2])

    @cached_property
    def _sizes(self) -> Shape:
        """Images, channels, the width of a group, and the elements of an image in x and in y."""
        spec = self.spec
        images = (math.prod(shape[1:]) for shape in (spec.input_shape, spec.output_shape))
        return (*spec.input_shape[:2], spec.weight_shape[1], *images)

    @cached_property
    def _forward_pass(self) -> _Pass:
        return self._pass([self._planes.runs], backward=False)

    @cached_property
    def _copied(self) -> tuple[ndarray, ndarray]:
        """The plane and the runs of a tile's copy of its windows, or none if no copy pays."""
        spec, runs = self.spec, self._forward_pass.runs[0, 1:].copy()
        is_crowded = spec.weight_shape[1] > 2 and spec.outputs * spec.stride[1] % _CROWDED == 0
        count = len(runs) - LONGEST_RUN
        runs[LONGEST_RUN:] = np.arange(count) * _WINDOW
        return np.arange(count * _WINDOW * is_crowded) * LANES, runs

    @cached_property
    def _backward_pass(self) -> _Pass:
        phases: list[list[Run]] = [[] for _ in self._planes.inputs]
        for phase, offset, taps in self._planes.runs:
            phases[phase].append(Run(0, 1 - offset - len(taps), taps[::-1]))
        return self._pass(phases, backward=True)

    def _pass(self, phases: list[list[Run]], backward: bool) -> _Pass:
        """From the runs that each phase of the target reads."""
        planes, width, taps = self._planes, self.spec.weight_shape[1], []
        table = np.zeros((len(phases), 1 + LONGEST_RUN + max(map(len, phases))), np.intp)
        first = 0
        for row, runs in zip(table, phases, strict=True):
            runs = sorted(runs, key=lambda run: -len(run.taps))
            lengths = [len(run.taps) for run in runs]
            counts = map(lengths.count, range(LONGEST_RUN, 0, -1))
            offsets = (run.phase * planes.inputs.shape[1] + run.offset for run in runs)
            row[: 1 + LONGEST_RUN + len(runs)] = [first, *counts, *offsets]
            first += sum(lengths) * width * LANES
            taps.append(tuple(tap for run in runs for tap in run.taps))
        reach = max(0, *(run.offset + len(run.taps) for runs in phases for run in runs))
        lead = _BAND + FORWARD_POSITIONS + reach + planes.pitch * (len(planes.inputs) > 1)
        packing = _Packing(self.spec.weight_shape, tuple(taps), backward)
        return _Pass(table, packing, (planes.start, planes.stop, lead))


@functools.lru_cache(maxsize=256)
def _weight_order(packing: _Packing) -> ndarray:
    """Their indices by vector of channels, phase, turn, tap, and lane of the source."""
    shape, phases, backward = packing
    channels, width = shape[:2]
    starts = np.minimum(np.arange(0, channels, LANES), max(0, channels - LANES))
    pairs = [(turn, tap) for taps in phases for turn in range(width) for tap in taps]
    turns, taps = np.array(pairs).T[:, :, None]
    own = np.arange(LANES)
    other = own ^ turns ^ turns >> 1
    outputs, inputs = (own, other) if backward else (other, own)
    filters = (starts[:, None, None] + outputs) * width + inputs % width
    return (filters * math.prod(shape[2:]) + taps).ravel()


def _pack(weights: ndarray, packing: _Packing) -> ndarray:
    order, weights = _weight_order(packing), flat(weights)
    # Lanes past the last channel may take any weight.
    fill = functools.partial(weights.take, order, None, mode="clip")
    return derived(weights, packing, len(order), fill, "weights")


@inline
def _point(plane: ndarray, image: ndarray, origin: int, zeros: ndarray, sources: ndarray) -> None:
    """Copy planes, with the way from the image's origin to `zeros` in place of PADDING."""
    away = (intp(zeros.ctypes.data) - intp(image.ctypes.data)) // image.itemsize - origin
    places = pointer(plane, 0)
    for index in range(len(sources)):
        sources[index] = away if places[index] == PADDING else places[index]


@inline
def _stream(size: int, image: int, start: int, bands: Bands, fetches: float) -> tuple[int, int]:
    """Where a band's prefetching starts, which goes in the order of memory, and its step."""
    begin, end, lead = bands
    each = size / (end - begin)
    step = min(_BAND, end - start) * each / fetches
    return image * size + intp((start - begin + lead) * each), min(_LINE, intp(step) + 1)


@inline
def _fetch(array: ndarray, at: int, step: int, positions: int) -> int:
    for _ in range(positions * LANES // _LINE):
        fetch(array, at)
        at += step
    return at


@inline
def _copy_windows(x: ndarray, origin: int, plane: Any, offsets: ndarray, copies: ndarray) -> None:
    for run in range(len(offsets)):
        for step in range(_WINDOW):
            value = load(x, origin + plane[offsets[run] + step], LANES)
            store(copies, (run * _WINDOW + step) * LANES, value, LANES)


@kernel
def _forward(
    part: int,
    parts: int,
    x: ndarray,
    weights: ndarray,
    bias: ndarray,
    relu: bool,
    y: ndarray,
    inputs: ndarray,
    outputs: ndarray,
    zeros: ndarray,
    all_sources: ndarray,
    runs: ndarray,
    all_copies: ndarray,
    copied_plane: ndarray,
    copied_runs: ndarray,
    bands: Bands,
    sizes: Shape,
) -> None:
    (begin, end, _), (images, channels, width, x_size, y_size) = bands, sizes
    sources, vectors, lanes = all_sources[part], -(-channels // LANES), min(channels, LANES)
    count, packed = -(-(end - begin) // _BAND), len(weights) // vectors
    copies, offsets = all_copies[part], runs[0, 1 + LONGEST_RUN :]
    copy = (pointer(copies, 0), pointer(copied_plane, 0), pointer(copied_runs, 0))
    first, stop = share(images * count, part, parts)
    for index in range(first, stop):
        image, start = index // count, begin + index % count * _BAND
        if index == first or start == begin:
            _point(inputs, x, image * x_size, zeros, sources)
        fetches = vectors * min(_BAND, end - start) * LANES / _LINE
        x_at, x_step = _stream(x_size, image, start, bands, fetches * len(inputs))
        y_at, y_step = _stream(y_size, image, start, bands, fetches)
        for vector in range(vectors):
            c = min(vector * LANES, channels - lanes)  # the last overlaps, since masks are slow
            source, target = pointer(x, image * x_size + c), pointer(y, image * y_size + c)
            taps, filters = pointer(runs, 1), pointer(weights, vector * packed)
            for at in range(start, min(start + _BAND, end), FORWARD_POSITIONS):
                for _ in range(len(inputs)):
                    x_at = _fetch(x, x_at, x_step, FORWARD_POSITIONS)
                y_at = _fetch(y, y_at, y_step, FORWARD_POSITIONS)
                writing = (pointer(bias, c), target, pointer(outputs, at))
                reading = (source, pointer(sources, at), taps, filters)
                if len(copies):
                    _copy_windows(x, image * x_size + c, pointer(sources, at), offsets, copies)
                    reading = (copy[0], copy[1], copy[2], filters)
                forward_tile(reading, writing, (width, lanes), relu)


@kernel
def _backward(
    part: int,
    parts: int,
    x: ndarray,
    weights: ndarray,
    dy: ndarray,
    dx: ndarray,
    all_sums: ndarray,
    inputs: ndarray,
    outputs: ndarray,
    zeros: ndarray,
    all_sources: ndarray,
    runs: ndarray,
    bands: Bands,
    sizes: Shape,
) -> None:
    (begin, end, _), (images, channels, width, x_size, y_size) = bands, sizes
    sources, vectors, lanes = all_sources[part], -(-channels // LANES), min(channels, LANES)
    count, packed = -(-(end - begin) // _BAND), len(weights) // vectors
    sums, totals = all_sums[part, 0], all_sums[part, 1]
    (phases, length), wanted = inputs.shape, (len(x) > 0, len(dx) > 0)
    x, dx = x if len(x) else dx, dx if len(dx) else x  # so that both can be prefetched
    for i in range(0, len(sums), LANES):
        store(sums, i, splat(sums, 0), LANES)
        store(totals, i, splat(sums, 0), LANES)
    first, stop = share(images * count, part, parts)
    for index in range(first, stop):
        image, start = index // count, begin + index % count * _BAND
        if index == first or start == begin:
            _point(outputs, dy, image * y_size, zeros, sources)
        fetches = phases * vectors * min(_BAND, end - start) * LANES / _LINE
        x_at, x_step = _stream(x_size, image, start, bands, fetches)
        y_at, y_step = _stream(y_size, image, start, bands, fetches)
        for vector in range(vectors):
            c = min(vector * LANES, channels - lanes)
            source = pointer(dy, image * y_size + c)
            values, changes = pointer(x, image * x_size + c), pointer(dx, image * x_size + c)
            for phase in range(phases):
                own = vector * packed + runs[phase, 0]
                taps, filters = pointer(runs, phase * runs.shape[1] + 1), pointer(weights, own)
                for at in range(start, min(start + _BAND, end), BACKWARD_POSITIONS):
                    _fetch(x, x_at, x_step, BACKWARD_POSITIONS)
                    x_at = _fetch(dx, x_at, x_step, BACKWARD_POSITIONS)
                    y_at = _fetch(dy, y_at, y_step, BACKWARD_POSITIONS)
                    places = pointer(inputs, phase * length + at)
                    writing = (pointer(sums, own), values, changes, places)
                    reading = (source, pointer(sources, at), taps, filters)
                    backward_tile(reading, writing, (width, lanes), wanted)
        if (stop - 1 - index) % (_BLOCK // _BAND) == 0:
            for i in range(0, len(sums), LANES):
                store(totals, i, load(totals, i, LANES) + load(sums, i, LANES), LANES)
                store(sums, i, splat(sums, 0), LANES)


@kernel
def _unpack(
    part: int, parts: int, sums: ndarray, order: ndarray, channels: int, dweights: ndarray
) -> None:
    """Add up the parts' totals, and put them in the weights' order."""
    for start in range(0, len(order), LANES):
        for index in range(start, start + min(channels, LANES)):
            total = sums[0, 1, index]
            for other in range(1, len(sums)):
                total += sums[other, 1, index]
            dweights[order[index]] = total
