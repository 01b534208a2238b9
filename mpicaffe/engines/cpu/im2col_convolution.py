"""Convolution as BLAS products with patches that are unfolded a cache-sized piece at a time."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numpy import ndarray

from mpicaffe.engines.cpu.channel_sums import row_width, widen
from mpicaffe.engines.cpu.convolution import ChannelsLastConvolution
from mpicaffe.engines.cpu.jit import kernel
from mpicaffe.engines.cpu.scratch import scratch
from mpicaffe.engines.cpu.simd import LANES, load, splat, store, where
from mpicaffe.engines.layout import flat

_PIECE_ELEMENTS = 128 * 1024
_FEWEST_ROWS = 512  # BLAS repacks the weights for every piece


class Im2colConvolution(ChannelsLastConvolution):
    name = "im2col"

    def forward(self, x: ndarray, weights: ndarray, bias: ndarray | None, y: ndarray) -> None:
        packed, x, y = self._pack(weights), flat(x), flat(y)
        outputs = self._by_group(y)
        for group, rows in self._pieces():
            self.engine.matmul(self._unfold(x, group, rows), packed[group].T, outputs[rows, group])
        if bias is not None or self.spec.relu:
            offsets = np.zeros(self.spec.outputs) if bias is None else bias
            row = widen([offsets], row_width(len(y), len(offsets)), y.dtype)[0]
            _add_bias(y, row, self.spec.relu)

    def backward_input(self, dy: ndarray, weights: ndarray, dx: ndarray) -> None:
        packed, gradients, dx = self._pack(weights), self._by_group(flat(dy)), flat(dx)
        if not self._pointwise:
            dx[...] = 0
        for group, rows in self._pieces():
            patches = self._by_group(dx)[rows, group] if self._pointwise else self._patches(rows)
            self.engine.matmul(gradients[rows, group], packed[group], patches)
            if not self._pointwise:
                _move(dx, flat(patches), self._geometry, group, rows.start, True)

    def backward_weights(self, x: ndarray, dy: ndarray, dweights: ndarray) -> None:
        x, gradients = flat(x), self._by_group(flat(dy))
        total = flat(dweights) if self._single_tap else scratch("weights", dweights.size, x.dtype)
        total = total.reshape(self.spec.groups, -1, self._patch_size)
        part = scratch("part", total[0].size, x.dtype).reshape(total[0].shape)
        for group, rows in self._pieces():
            target = part if rows.start else total[group]
            self.engine.matmul(gradients[rows, group].T, self._unfold(x, group, rows), target)
            if rows.start:
                total[group] += part
        if not self._single_tap:
            _swap_last_axes(total.reshape(len(dweights), -1, dweights.shape[1]), flat(dweights))

    @cached_property
    def _single_tap(self) -> bool:
        return self.spec.kernel == (1, 1)

    @cached_property
    def _pointwise(self) -> bool:
        """Whether the input already is its own matrix of patches."""
        return self._single_tap and self.spec.stride == (1, 1) and self.spec.pad == (0, 0)

    @cached_property
    def _patch_size(self) -> int:
        return math.prod(self.spec.weight_shape[1:])

    @cached_property
    def _pixels(self) -> int:
        return math.prod(self.spec.output_shape) // self.spec.outputs

    @cached_property
    def _geometry(self) -> tuple[int, ...]:
        spec = self.spec
        sizes = (*spec.input_shape[1:], *spec.output_shape[2:], spec.weight_shape[1])
        return (*sizes, *spec.kernel, *spec.stride, *spec.pad, *spec.dilation)

    def _pieces(self) -> Iterator[tuple[int, slice]]:
        step = max(_FEWEST_ROWS, _PIECE_ELEMENTS // self._patch_size)
        step = self._pixels if self._pointwise else step
        for start in range(0, self._pixels, step):
            for group in range(self.spec.groups):
                yield group, slice(start, min(start + step, self._pixels))

    def _by_group(self, array: ndarray) -> ndarray:
        return array.reshape(self._pixels, self.spec.groups, -1)

    def _pack(self, weights: ndarray) -> ndarray:
        """(groups, outputs of the group, kernel positions x channels of the group)"""
        packed = weights
        if not self._single_tap:
            packed = scratch("weights", weights.size, weights.dtype)
            _swap_last_axes(weights.reshape(*weights.shape[:2], -1), packed)
        return packed.reshape(self.spec.groups, -1, self._patch_size)

    def _patches(self, rows: slice) -> ndarray:
        count = (rows.stop - rows.start) * self._patch_size
        return scratch("patches", count, self.engine.dtype).reshape(-1, self._patch_size)

    def _unfold(self, x: ndarray, group: int, rows: slice) -> ndarray:
        if self._pointwise:
            return self._by_group(x)[rows, group]
        patches = self._patches(rows)
        _move(x, flat(patches), self._geometry, group, rows.start, False)
        return patches


@kernel
def _move(
    image: ndarray, patches: ndarray, geometry: tuple[int, ...], group: int, first: int, fold: bool
) -> None:
    """Copy the patches of output pixels from `first` on out of the image, or add them into it."""
    channels, height, width, out_height, out_width, span = geometry[:6]
    kernel_h, kernel_w, stride_h, stride_w, pad_h, pad_w, dilation_h, dilation_w = geometry[6:]
    adjacent = span == channels and dilation_w == 1
    n, i, j = first // (out_height * out_width), first // out_width % out_height, first % out_width
    at = 0
    while at < len(patches):
        left = j * stride_w - pad_w
        # Away from the sides, a whole kernel row is one run in memory.
        taps = kernel_w if adjacent and left >= 0 and left + kernel_w <= width else 1
        run = taps * span
        for tap_row in range(kernel_h):
            row = i * stride_h - pad_h + tap_row * dilation_h
            tap = 0
            while tap < kernel_w:
                column = left + tap * dilation_w
                inside = 0 <= row < height and 0 <= column < width
                source = ((n * height + row) * width + column) * channels + group * span
                for c in range(0, run, LANES):
                    rest = run - c
                    if not fold:
                        value = load(image, source + c, rest) if inside else splat(image, 0)
                        store(patches, at + c, value, rest)
                    elif inside:
                        value = load(image, source + c, rest) + load(patches, at + c, rest)
                        store(image, source + c, value, rest)
                at += run
                tap += taps
        j += 1
        if j == out_width:
            n, i, j = (n, i + 1, 0) if i + 1 < out_height else (n + 1, 0, 0)


@kernel
def _swap_last_axes(source: ndarray, target: ndarray) -> None:
    count, rows, columns = source.shape
    for n in range(count):
        for column in range(columns):
            line = target[(n * columns + column) * rows :]
            for row in range(rows):
                line[row] = source[n, row, column]


@kernel
def _add_bias(y: ndarray, bias: ndarray, relu: bool) -> None:
    for at in range(0, len(y), len(bias)):
        for c in range(0, len(bias), LANES):
            rest = len(bias) - c
            value = load(y, at + c, rest) + load(bias, c, rest)
            store(y, at + c, where(value < 0, 0, value) if relu else value, rest)
