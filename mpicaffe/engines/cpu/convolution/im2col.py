"""Convolution as matrix products with patches that are unfolded a cache-sized piece at a time."""

import math
from collections.abc import Iterator
from functools import cached_property

from numpy import ndarray

from mpicaffe.engines import operations
from mpicaffe.engines.cpu.convolution.base import ChannelsLastConvolution
from mpicaffe.engines.cpu.copying import clear
from mpicaffe.engines.cpu.jit import kernel, parts_for, share
from mpicaffe.engines.cpu.scratch import scratch
from mpicaffe.engines.cpu.simd import LANES, load, splat, store
from mpicaffe.engines.layout import flat

_PIECE_ELEMENTS = 96 * 1024  # for each thread
_FEWEST_ROWS = 512  # the weights are repacked for every piece


class Im2colConvolution(ChannelsLastConvolution, operations.TwoPassConvolution):
    @property
    def name(self) -> str:  # type: ignore[override]
        return "matrix product" if self._pointwise else "im2col"

    def forward(self, x: ndarray, weights: ndarray, bias: ndarray | None, y: ndarray) -> None:
        if self._pointwise and self.spec.groups == 1:  # the commonest layer, and often a quick one
            filters = weights.reshape(len(weights), -1).T
            patches, out = flat(x).reshape(-1, len(filters)), flat(y).reshape(-1, len(weights))
            self.engine.matmul(patches, filters, out, bias, self.spec.relu)
            return
        packed, x, outputs = self._pack(weights), flat(x), self._by_group(flat(y))
        for group, rows in self._pieces():
            offsets = None if bias is None else bias.reshape(self.spec.groups, -1)[group]
            patches, out = self._unfold(x, group, rows), outputs[rows, group]
            self.engine.matmul(patches, packed[group].T, out, offsets, self.spec.relu)

    def backward_input(self, dy: ndarray, weights: ndarray, dx: ndarray) -> None:
        packed, gradients, dx = self._pack(weights), self._by_group(flat(dy)), flat(dx)
        if not self._pointwise:
            clear(self.engine, dx)
        for group, rows in self._pieces():
            patches = self._by_group(dx)[rows, group] if self._pointwise else self._patches(rows)
            self.engine.matmul(gradients[rows, group], packed[group], patches)
            if not self._pointwise:
                # Threads may add into the image together only where patches cannot overlap.
                parts = parts_for(self.engine, patches.size) if self._single_tap else 1
                _move(parts, dx, patches, self._geometry, group, rows.start, True)

    def backward_weights(self, x: ndarray, dy: ndarray, dweights: ndarray) -> None:
        x, gradients = flat(x), self._by_group(flat(dy))
        total = flat(dweights) if self._single_tap else scratch("weights", dweights.size, x.dtype)
        total = total.reshape(self.spec.groups, -1, self._patch_size)
        for group, rows in self._pieces():
            left, right = gradients[rows, group].T, self._unfold(x, group, rows)
            self.engine.matmul(left, right, total[group], total[group] if rows.start else None)
        if not self._single_tap:
            by_tap = total.reshape(len(dweights), -1, dweights.shape[1])
            _swap_last_axes(parts_for(self.engine, total.size), by_tap, flat(dweights))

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
        step = max(_FEWEST_ROWS, _PIECE_ELEMENTS // self._patch_size) * self.engine.threads
        step = self._pixels if self._single_tap else step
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
            by_channel = weights.reshape(*weights.shape[:2], -1)
            _swap_last_axes(parts_for(self.engine, weights.size), by_channel, packed)
        return packed.reshape(self.spec.groups, -1, self._patch_size)

    def _patches(self, rows: slice) -> ndarray:
        count = (rows.stop - rows.start) * self._patch_size
        return scratch("patches", count, self.engine.dtype).reshape(-1, self._patch_size)

    def _unfold(self, x: ndarray, group: int, rows: slice) -> ndarray:
        if self._pointwise:
            return self._by_group(x)[rows, group]
        patches = self._patches(rows)
        parts = parts_for(self.engine, patches.size)
        _move(parts, x, patches, self._geometry, group, rows.start, False)
        return patches


@kernel
def _move(
    part: int,
    parts: int,
    image: ndarray,
    patches: ndarray,
    geometry: tuple[int, ...],
    group: int,
    first: int,
    fold: bool,
) -> None:
    """Copy the patches of output pixels from `first` on out of the image, or add them into it."""
    channels, height, width, out_height, out_width, span = geometry[:6]
    kernel_h, kernel_w, stride_h, stride_w, pad_h, pad_w, dilation_h, dilation_w = geometry[6:]
    adjacent = span == channels and dilation_w == 1
    start, stop = share(len(patches), part, parts)
    n, i = divmod((first + start) // out_width, out_height)
    j, at = (first + start) % out_width, start * patches.shape[1]
    for _ in range(start, stop):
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
def _swap_last_axes(part: int, parts: int, source: ndarray, target: ndarray) -> None:
    count, rows, columns = source.shape
    start, stop = share(count, part, parts)
    for n in range(start, stop):
        for column in range(columns):
            line = target[(n * columns + column) * rows :]
            for row in range(rows):
                line[row] = source[n, row, column]
