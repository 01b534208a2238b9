"""3-D convolution with three taps in depth, by Winograd's F(2, 3) over whole frames.

Two output frames take four 2-D convolutions instead of six, each of a sum or difference of input
frames. No output meets a frame from outside its window, so black stays black. But a weight of 0
cancels only roughly, and an infinity turns into NaN: with those, forward stacks the frames instead.
"""

import math
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from mpicaffe.engines.cpu.convolution.grouped import has_narrow_groups
from mpicaffe.engines.cpu.convolution.stacked_frames import (
    StackedFrames,
    cut_into_pieces,
    of_frames,
)
from mpicaffe.engines.cpu.copying import clear
from mpicaffe.engines.cpu.derived import derived
from mpicaffe.engines.cpu.jit import inline, kernel, parts_for, share
from mpicaffe.engines.cpu.scratch import scratch
from mpicaffe.engines.cpu.simd import LANES, fma, lane_sum, load, rectify, splat
from mpicaffe.engines.cpu.streaming import read, write
from mpicaffe.engines.layout import Layout, Shape, flat
from mpicaffe.engines.operations import Convolution, ConvolutionSpec

# A row for each of the four terms, and a column for each frame.
_INPUTS = np.array([[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]], np.float32)
_WEIGHTS = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]], np.float32)
_OUTPUTS = np.array([[1, 0], [1, 1], [1, -1], [0, -1]], np.float32)
_BIASED = 1  # the term that is added to both outputs

_FEWEST_CHANNELS = 32
_FEWEST_VOXELS = 2048  # they must repay transforming the weights
_PIECE_PIXELS = 3072  # of each term, for each thread


def pays_to_pair_frames(spec: ConvolutionSpec) -> bool:
    if len(spec.kernel) != 3 or (spec.kernel[0], spec.stride[0], spec.dilation[0]) != (3, 1, 1):
        return False
    if has_narrow_groups(of_frames(spec, 1, 1)):  # stacked, they would lose their own kernel
        return not spec.transposed
    images, outputs, frames, *image = spec.output_shape
    is_wide = min(spec.weight_shape[1], outputs // spec.groups) >= _FEWEST_CHANNELS
    is_large = images * frames * math.prod(image) >= _FEWEST_VOXELS
    return is_wide and is_large and (frames % 2 == 0 or frames > 5) and not spec.transposed


class _Clips(NamedTuple):
    frames: int  # in each
    frame: int  # elements
    pairs: int  # in each
    pad: int


class PairedFrames(StackedFrames):
    @property
    def name(self) -> str:  # type: ignore[override]
        return f"{self._pairs[0][1].name} on pairs of frames"

    def forward(self, x: ndarray, weights: ndarray, bias: ndarray | None, y: ndarray) -> None:
        if not weights.all():
            return super().forward(x, weights, bias, y)
        (inputs, outputs, _), filters = self._clips, self._filters(weights)
        for first, op in self._pairs:
            xs, ys = self._terms("x", op.spec.input_shape), self._terms("y", op.spec.output_shape)
            self._spread(x, inputs, first, _INPUTS, xs)
            for i in range(4):
                shift = bias if i == _BIASED or bias is None else np.zeros_like(bias)
                op.forward(
                    _term(xs, i, op.spec.input_shape),
                    filters[i],
                    shift,
                    _term(ys, i, op.spec.output_shape),
                )
            if not self._gather(y, outputs, first, _OUTPUTS, ys, adds=False):
                return super().forward(x, weights, bias, y)

    def backward(
        self,
        x: ndarray,
        weights: ndarray,
        dy: ndarray,
        dx: ndarray | None,
        dweights: ndarray | None,
    ) -> None:
        (inputs, outputs, taps), filters = self._clips, self._filters(weights)
        sums = self._terms("dweights", filters.shape[1:])
        if dx is not None:
            clear(self.engine, flat(dx))
        for first, op in self._pairs:
            source, target = op.spec.input_shape, op.spec.output_shape
            xs, dxs, dys = (
                self._terms("x", source),
                self._terms("dx", source),
                self._terms("y", target),
            )
            self._spread(dy, outputs, first, _OUTPUTS, dys)
            if dweights is not None:
                self._spread(x, inputs, first, _INPUTS, xs)
            for i in range(4):
                op.backward(
                    _term(xs, i, source),
                    filters[i],
                    _term(dys, i, target),
                    None if dx is None else _term(dxs, i, source),
                    None if dweights is None else sums[i].reshape(filters.shape[1:]),
                )
            if dx is not None:
                self._gather(dx, inputs, first, _INPUTS, dxs, adds=True)
            if dweights is not None:
                self._gather(dweights, taps, 0, _WEIGHTS, sums, adds=first > 0)

    @cached_property
    def _clips(self) -> tuple[_Clips, _Clips, _Clips]:
        """The inputs, the outputs, and the filters, each of which is like a clip of one pair."""
        spec, pairs = self.spec, math.ceil(self.spec.output_shape[2] / 2)
        inputs, outputs = (
            _Clips(frames, channels * height * width, pairs, pad)
            for (_, channels, frames, height, width), pad in (
                (spec.input_shape, spec.pad[0]),
                (spec.output_shape, 0),
            )
        )
        return inputs, outputs, _Clips(3, math.prod(spec.kernel[1:]), 1, 0)

    @cached_property
    def _pairs(self) -> list[tuple[int, Convolution]]:
        """The first pair of each piece, counted through the batch, and its convolution."""
        spec, (inputs, outputs, _) = self.spec, self._clips
        return cut_into_pieces(
            self.engine,
            replace(of_frames(spec, spec.input_shape[0] * inputs.pairs, 1), relu=False),
            _PIECE_PIXELS,
            4 * (inputs.frame + outputs.frame),
        )

    def _filters(self, weights: ndarray) -> ndarray:
        shape = (4, *self._pairs[0][1].spec.weight_shape)
        fill = partial(self._spread, weights, self._clips[2], 0, _WEIGHTS)
        return derived(weights, "paired", (4, weights.size // 3), fill, "paired").reshape(shape)

    def _terms(self, name: str, shape: Shape) -> ndarray:
        return scratch(self._slot(name), (4, math.prod(shape)), self.engine.dtype)

    def _spread(
        self, array: ndarray, clips: _Clips, first: int, matrix: ndarray, terms: ndarray
    ) -> None:
        _spread(parts_for(self.engine, terms.size), flat(array), clips, first, matrix, flat(terms))

    def _gather(
        self,
        array: ndarray,
        clips: _Clips,
        first: int,
        matrix: ndarray,
        terms: ndarray,
        *,
        adds: bool,
    ) -> bool:
        """Returns whether all results are finite."""
        parts, relu = parts_for(self.engine, terms.size), self.spec.relu and matrix is _OUTPUTS
        checks = scratch("partials", parts, self.engine.dtype)
        _gather(parts, flat(array), clips, first, matrix, flat(terms), adds, relu, checks)
        return not checks.any()


def _term(terms: ndarray, index: int, shape: Shape) -> ndarray:
    return Layout.CHANNELS_LAST.view(terms[index], shape)


@inline
def _own(part: int, parts: int, clips: _Clips, pairs: int) -> tuple[range, range]:
    """A part's pairs, and its vectors in their frames. The pairs of one clip overlap."""
    if clips.pairs == 1:
        start, stop = share(pairs, part, parts)
        return range(start, stop), range(0, clips.frame, LANES)
    start, stop = share(-(-clips.frame // LANES), part, parts)
    return range(pairs), range(start * LANES, stop * LANES, LANES)


@inline
def _window(clips: _Clips, pair: int, size: int) -> tuple[int, int, int]:
    """Where its first frame starts, and the range of those that exist."""
    clip, index = divmod(pair, clips.pairs)
    first = 2 * index - clips.pad
    return (
        (clip * clips.frames + first) * clips.frame,
        max(0, -first),
        min(size, clips.frames - first),
    )


@kernel
def _spread(
    part: int,
    parts: int,
    array: ndarray,
    clips: _Clips,
    first: int,
    matrix: ndarray,
    terms: ndarray,
) -> None:
    """Make the terms of the pairs from `first` on."""
    term = len(terms) // 4
    pairs, vectors = _own(part, parts, clips, term // clips.frame)
    for pair in pairs:
        origin, start, stop = _window(clips, first + pair, matrix.shape[1])
        for c in vectors:
            at, rest = pair * clips.frame + c, clips.frame - c
            t0 = t1 = t2 = t3 = splat(array, 0)
            for i in range(start, stop):
                value, k = read(array, origin + i * clips.frame + c, rest), np.uintp(i)
                t0, t1 = fma(value, matrix[0, k], t0), fma(value, matrix[1, k], t1)
                t2, t3 = fma(value, matrix[2, k], t2), fma(value, matrix[3, k], t3)
            write(terms, at, t0, rest)
            write(terms, at + term, t1, rest)
            write(terms, at + 2 * term, t2, rest)
            write(terms, at + 3 * term, t3, rest)


@kernel
def _gather(
    part: int,
    parts: int,
    array: ndarray,
    clips: _Clips,
    first: int,
    matrix: ndarray,
    terms: ndarray,
    adds: bool,
    relu: bool,
    checks: ndarray,
) -> None:
    """The transpose of `_spread`. A part's check is 0 if its results are finite."""
    term, check = len(terms) // 4, splat(array, 0)
    pairs, vectors = _own(part, parts, clips, term // clips.frame)
    for pair in pairs:
        origin, start, stop = _window(clips, first + pair, matrix.shape[1])
        for c in vectors:
            at, rest = pair * clips.frame + c, clips.frame - c
            t0, t1 = read(terms, at, rest), read(terms, at + term, rest)
            t2, t3 = read(terms, at + 2 * term, rest), read(terms, at + 3 * term, rest)
            for i in range(start, stop):
                place, k = origin + i * clips.frame + c, np.uintp(i)
                value = fma(t0, matrix[0, k], t1 * matrix[1, k])
                value = fma(t3, matrix[3, k], fma(t2, matrix[2, k], value))
                check += value - value
                if adds:
                    value += load(array, place, rest)
                write(array, place, rectify(value) if relu else value, rest)
    checks[part] = lane_sum(check)
