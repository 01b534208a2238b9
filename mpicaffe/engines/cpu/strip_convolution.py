"""Convolution of images with few channels, such as a net's input, without unfolding patches.

The input rows that one output row needs are interleaved into a strip: for each column, for each
row, the channels. Every patch then is one run of the strip, so the strip is a matrix of patches
whose rows overlap.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from mpicaffe.engines.cpu.im2col_convolution import Im2colConvolution
from mpicaffe.engines.cpu.jit import inline, kernel, parts_for, share, subroutine
from mpicaffe.engines.cpu.microkernel import (
    PANEL,
    ByteRange,
    link,
    multiply_panel,
    piece_of,
    run_of,
)
from mpicaffe.engines.cpu.onednn_convolution import OneDnnConvolution
from mpicaffe.engines.cpu.register_tiles import ADD, RELU
from mpicaffe.engines.cpu.scratch import scratch
from mpicaffe.engines.cpu.simd import LANES, load, splat, store
from mpicaffe.engines.cpu.streaming import read
from mpicaffe.engines.cpu.vector_ir import HAS_AVX512
from mpicaffe.engines.layout import flat
from mpicaffe.engines.operations import ConvolutionSpec

_MOST_CHANNELS = 8  # a pixel must fit in a vector
_LONG_ROW = 48  # output pixels


def suits_strips(spec: ConvolutionSpec) -> bool:
    is_plain = spec.groups == 1 and spec.dilation == (1, 1)
    return is_plain and spec.input_shape[1] <= _MOST_CHANNELS and spec.kernel != (1, 1)


def strips_beat_onednn(spec: ConvolutionSpec) -> bool:
    return not HAS_AVX512 and spec.output_shape[3] >= _LONG_ROW


class _Sizes(NamedTuple):
    channels: int
    height: int
    line: int  # elements in a row of the input
    margin: int  # elements of padding on each side of it
    kernel_h: int
    stride_h: int
    pad_h: int
    out_height: int
    out_width: int
    outputs: int
    padded: int  # outputs, in whole vectors
    patch: int  # elements in a patch
    step: int  # from one patch to the next in a strip
    strip: int  # room for a strip, or for the padded rows that it is made of


class StripConvolution(Im2colConvolution):
    """The input's gradient, which such a layer seldom needs, is left to im2col."""

    name = "strips"

    def forward(self, x: ndarray, weights: ndarray, bias: ndarray | None, y: ndarray) -> None:
        packed = self._matrices("weights", 1)
        packed[..., : len(weights)] = weights.T
        packed[..., len(weights) :] = 0
        flags = ADD * (bias is not None) + RELU * self.spec.relu
        parts, addend = self._parts, flat(packed) if bias is None else bias
        arrays = (flat(x), flat(packed), addend, flat(y), self._space(), self._sources)
        link()
        _forward(parts, *arrays, self._sizes, flags)

    def backward_weights(self, x: ndarray, dy: ndarray, dweights: ndarray) -> None:
        sums = self._matrices("sums", self._parts)
        arrays = (flat(x), flat(dy), flat(sums), self._space(), self._sources)
        link()
        _correlate(self._parts, *arrays, self._sizes)
        sums[..., : len(dweights)].sum(axis=0, out=dweights.T)

    @cached_property
    def _parts(self) -> int:
        images, _, rows, _ = shape = self.spec.output_shape
        return min(parts_for(self.engine, math.prod(shape)), images * rows)

    @cached_property
    def _sizes(self) -> _Sizes:
        spec, (_, channels, height, width) = self.spec, self.spec.input_shape
        column = spec.kernel[0] * channels
        return _Sizes(
            channels=channels,
            height=height,
            line=width * channels,
            margin=spec.pad[1] * channels,
            kernel_h=spec.kernel[0],
            stride_h=spec.stride[0],
            pad_h=spec.pad[0],
            out_height=spec.output_shape[2],
            out_width=spec.output_shape[3],
            outputs=spec.outputs,
            padded=math.ceil(spec.outputs / LANES) * LANES,
            patch=spec.kernel[1] * column,
            step=spec.stride[1] * column,
            strip=(width + 2 * spec.pad[1]) * column + LANES,
        )

    @cached_property
    def _sources(self) -> ndarray:
        """For each pixel of a strip: where it is in the padded rows."""
        sizes = self._sizes
        pixels = np.arange(0, sizes.strip - LANES, sizes.channels, dtype=np.uint32)
        return pixels.reshape(sizes.kernel_h, -1).T.ravel()

    def _matrices(self, slot: str, count: int) -> ndarray:
        """Each is (elements of a patch, in the strip's order) x outputs."""
        shape = (count, *self.spec.weight_shape[:0:-1], self._sizes.padded)
        return scratch(slot, shape, self.engine.dtype)

    def _space(self) -> ndarray:
        """For each part: a strip, the rows that it is made of, and a row of the output."""
        sizes = self._sizes
        size = 2 * sizes.strip + sizes.out_width * sizes.outputs + LANES
        return scratch("patches", (self._parts, size), self.engine.dtype)


class OneDnnWithStrips(OneDnnConvolution):
    """oneDNN's forward is faster, but with AVX2 its weight gradient is slow on long rows."""

    name = "oneDNN and strips"

    def backward_weights(self, x: ndarray, dy: ndarray, dweights: ndarray) -> None:
        self._strips.backward_weights(x, dy, dweights)

    @cached_property
    def _strips(self) -> StripConvolution:
        return StripConvolution(self.spec, self.engine)


@subroutine
def _interleave(x: ndarray, row: int, sizes: _Sizes, sources: ndarray, space: ndarray) -> None:
    """Build a strip. Each store is a whole vector, whose surplus the next one overwrites."""
    image, i = divmod(row, sizes.out_height)
    top, at, line, margin = i * sizes.stride_h - sizes.pad_h, sizes.strip, sizes.line, sizes.margin
    for y in range(top, top + sizes.kernel_h):
        start, count = (image * sizes.height + y) * line, line if 0 <= y < sizes.height else 0
        for c in range(0, margin, LANES):
            store(space, at + c, splat(x, 0), LANES)
        for c in range(0, count, LANES):
            store(space, at + margin + c, read(x, start + c, count - c), LANES)
        for c in range(count, line + margin, LANES):
            store(space, at + margin + c, splat(x, 0), LANES)
        at += line + 2 * margin
    for pixel in range(len(sources)):
        value = load(space, sizes.strip + sources[pixel], LANES)
        store(space, pixel * sizes.channels, value, LANES)


@inline
def _next_row(array: ndarray, row: int, column: int, sizes: _Sizes) -> tuple[int, ...]:
    """The share of the output's next row that the panel at `column` fetches, as two runs."""
    line, pieces = sizes.out_width * sizes.outputs, 2 * -(-sizes.outputs // PANEL)
    whole: ByteRange = run_of(array, (row + 1) * line, line)
    first = 2 * (column // PANEL)
    return piece_of(whole, (first, pieces)) + piece_of(whole, (first + 1, pieces))


@kernel
def _forward(
    part: int,
    parts: int,
    x: ndarray,
    weights: ndarray,
    bias: ndarray,
    y: ndarray,
    spaces: ndarray,
    sources: ndarray,
    sizes: _Sizes,
    flags: int,
) -> None:
    space, outputs, line = spaces[part], sizes.outputs, sizes.out_width * sizes.outputs
    start, stop = share(len(y) // line, part, parts)
    for row in range(start, stop):
        _interleave(x, row, sizes, sources, space)
        for j in range(0, outputs, PANEL):
            a_at, b_at, c_at = (0, sizes.step, 1), (j, sizes.padded), (row * line + j, outputs)
            shape = (sizes.out_width, min(PANEL, outputs - j), sizes.patch, flags)
            ahead = _next_row(y, row, j, sizes)
            multiply_panel(space, a_at, weights, b_at, bias, (j, 0), y, c_at, shape, ahead)


@kernel
def _correlate(
    part: int,
    parts: int,
    x: ndarray,
    dy: ndarray,
    sums: ndarray,
    spaces: ndarray,
    sources: ndarray,
    sizes: _Sizes,
) -> None:
    space, outputs, line = spaces[part], sizes.outputs, sizes.out_width * sizes.outputs
    start, stop = share(len(dy) // line, part, parts)
    for row in range(start, stop):
        _interleave(x, row, sizes, sources, space)
        gradients, first = dy, row * line
        if first + line + sizes.padded - outputs > len(dy):  # whole vectors would pass its end
            for c in range(0, line, LANES):
                store(space, 2 * sizes.strip + c, load(dy, first + c, line - c), LANES)
            gradients, first = space, 2 * sizes.strip
        for j in range(0, outputs, PANEL):
            a_at, b_at = (0, 1, sizes.step), (first + j, outputs)
            c_at = (part * sizes.patch * sizes.padded + j, sizes.padded)
            shape = (
                sizes.patch,
                min(PANEL, sizes.padded - j),
                sizes.out_width,
                ADD * (row > start),
            )
            ahead = _next_row(dy, row, j, sizes)
            multiply_panel(space, a_at, gradients, b_at, sums, c_at, sums, c_at, shape, ahead)
