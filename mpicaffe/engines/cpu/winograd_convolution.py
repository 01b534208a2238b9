"""Square filters at stride 1 by Winograd's algorithm, which saves most of the multiplications."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy import ndarray

from mpicaffe.engines.cpu import winograd_kernels
from mpicaffe.engines.cpu.convolution import ChannelsLastConvolution
from mpicaffe.engines.cpu.jit import Kernel, parts_for
from mpicaffe.engines.cpu.microkernel import PANEL, ROWS
from mpicaffe.engines.cpu.scratch import scratch
from mpicaffe.engines.cpu.simd import LANES
from mpicaffe.engines.cpu.winograd_kernels import Side
from mpicaffe.engines.cpu.winograd_weights import WeightKernels, weight_kernels
from mpicaffe.engines.layout import Shape, flat
from mpicaffe.engines.operations import Convolution, ConvolutionSpec

# Outputs along a tile, by filter size. These round to about 1e-5, and larger ones worse.
_TILES = {3: (4, 5), 5: (4,)}
_CHUNK_ELEMENTS = 96 * 1024
_FEWEST_TILES = 64  # each chunk reads all the weights once
_MOST_SUM_ELEMENTS = 1 << 26  # bounds the teams' separate weight gradients

# Costs in vector multiplications, for each element of a tile and vector of channels.
_TRANSFORM_COST = 8
_WEIGHT_COST = 16


def choose_tile(spec: ConvolutionSpec) -> int | None:
    """The cheapest tile, or None if direct convolution is about as cheap."""
    r = spec.kernel[0]
    if r not in _TILES or spec.kernel != (r, r) or spec.stride != (1, 1) or spec.dilation != (1, 1):
        return None
    if spec.transposed and max(spec.pad) >= r:  # its mirrored convolution would need a negative pad
        return None
    images, _, height, width = spec.output_shape
    inputs, outputs = spec.weight_shape[1], spec.outputs // spec.groups
    products = inputs * math.ceil(outputs / LANES)
    transforms = _TRANSFORM_COST * (math.ceil(inputs / LANES) + math.ceil(outputs / LANES))

    def cost(m: int) -> int:
        tiles = images * math.ceil(height / m) * math.ceil(width / m)
        return (m + r - 1) ** 2 * (tiles * (products + transforms) + _WEIGHT_COST * products)

    best = min(_TILES[r], key=cost)
    return best if cost(best) < 0.8 * images * height * width * r * r * products else None


class WinogradConvolution(ChannelsLastConvolution):
    @property
    def name(self) -> str:  # type: ignore[override]
        return f"Winograd F({self._m}, {self.spec.kernel[0]})"

    def forward(self, x: ndarray, weights: ndarray, bias: ndarray | None, y: ndarray) -> None:
        bias = self._no_bias if bias is None else bias
        floor = 0.0 if self.spec.relu else -math.inf
        parts = parts_for(self.engine, y.size)
        sizes = len(x), self._chunk, self._slices(parts, self._channels[0])
        for group, sides in enumerate(self._sides):
            filters, packed = self._of(group, weights), self._packed("weights", self._plane)
            self._convert(self._converters.pack, filters, packed, self._plane)
            arrays = (flat(x), filters, packed, bias, floor, flat(y), self._space(parts))
            self._kernels.forward(parts, *arrays, *sides, *sizes)

    def backward(
        self,
        x: ndarray,
        weights: ndarray,
        dy: ndarray,
        dx: ndarray | None,
        dweights: ndarray | None,
    ) -> None:
        converters, plane, nothing = self._converters, self._plane, self._no_bias[:0]
        most = max(1, _MOST_SUM_ELEMENTS // (plane * self._planes))
        threads = parts_for(self.engine, dy.size)
        slices = self._slices(threads, self._channels[1])
        teams = min(threads // slices, len(dy), most)
        parts = teams * slices
        for group, sides in enumerate(self._sides):
            transposed = nothing if dx is None else self._packed("weights", self._turned_plane)
            if dx is not None:
                filters = self._of(group, weights)
                self._convert(converters.pack_transposed, filters, transposed, self._turned_plane)
            sums = nothing if dweights is None else self._packed("sums", teams * plane)
            arrays = (flat(x), flat(dy), transposed, nothing if dx is None else flat(dx), sums)
            space = self._space(parts)
            self._kernels.backward(parts, *arrays, space, *sides, len(dy), self._chunk, slices)
            if dweights is not None:
                self._convert(converters.unpack, sums, self._of(group, dweights), plane)

    def _slices(self, parts: int, channels: int) -> int:
        """Each team goes through all the weights, and each slice transforms all of its tiles."""
        if _TRANSFORM_COST * self._tiles > _WEIGHT_COST * channels:
            return 1
        return math.gcd(parts, max(1, channels // PANEL))

    @cached_property
    def _no_bias(self) -> ndarray:
        return np.zeros(self.spec.outputs, self.engine.dtype)

    @cached_property
    def _converters(self) -> WeightKernels:
        return weight_kernels(self._m, self.spec.kernel[0])

    @cached_property
    def _m(self) -> int:
        m = choose_tile(self.spec)
        assert m is not None
        return m

    @cached_property
    def _planes(self) -> int:
        return (self._m + self.spec.kernel[0] - 1) ** 2

    @cached_property
    def _channels(self) -> tuple[int, int]:
        """The outputs and inputs of one group."""
        return self.spec.outputs // self.spec.groups, self.spec.weight_shape[1]

    @cached_property
    def _kernels(self) -> winograd_kernels.Kernels:
        ragged = any(count % LANES for count in self._channels)
        return winograd_kernels.kernels(self._m, self.spec.kernel[0], ragged)

    @cached_property
    def _grid(self) -> list[int]:
        return [math.ceil(size / self._m) for size in self.spec.output_shape[2:]]

    @cached_property
    def _tiles(self) -> int:
        return self.spec.input_shape[0] * math.prod(self._grid)

    @cached_property
    def _chunk(self) -> int:
        fitting = _CHUNK_ELEMENTS // (self._planes * sum(map(_round_up, self._channels)))
        chunks = max(1, self._tiles // max(fitting, _FEWEST_TILES))
        return _round_up(math.ceil(self._tiles / chunks), ROWS)

    @cached_property
    def _sides(self) -> list[tuple[Side, Side]]:
        spec = self.spec
        return [
            (
                self._side(spec.input_shape, spec.pad, group),
                self._side(spec.output_shape, (0, 0), group),
            )
            for group in range(spec.groups)
        ]

    def _side(self, shape: Shape, pad: Shape, group: int) -> Side:
        channels = shape[1] // self.spec.groups
        row = _round_up(channels)
        row = _odd_vectors(row) if row > PANEL else row
        image = (*shape[2:], shape[1], group * channels, channels, *pad, *self._grid)
        return Side._make((*image, row, _odd_vectors(row * self._chunk), 0, channels))

    @cached_property
    def _plane(self) -> int:
        """The stride between transformed weights, each a matrix of inputs x outputs."""
        return _plane_size(*self._channels[::-1])

    @cached_property
    def _turned_plane(self) -> int:
        return _plane_size(*self._channels)

    def _of(self, group: int, weights: ndarray) -> ndarray:
        groups = self.spec.groups
        return flat(weights) if groups == 1 else weights.reshape(groups, -1)[group]

    def _packed(self, slot: str, plane: int) -> ndarray:
        return scratch(slot, self._planes * plane, self.engine.dtype)

    def _space(self, parts: int) -> ndarray:
        source, target = self._sides[0]
        return self._packed("patches", parts * (source.plane + target.plane))

    def _convert(self, kernel: Kernel, source: ndarray, target: ndarray, plane: int) -> None:
        parts = parts_for(self.engine, plane * self._planes)
        space = scratch("packed", parts * (self.spec.kernel[0] * LANES) ** 2, source.dtype)
        kernel(parts, source, target, space, (*self._channels, plane))


class WinogradDeconvolution(WinogradConvolution):
    """Here dx is a layer's result, so it comes from a forward pass, which keeps exact zeros."""

    def backward(
        self,
        x: ndarray,
        weights: ndarray,
        dy: ndarray,
        dx: ndarray | None,
        dweights: ndarray | None,
    ) -> None:
        if dweights is not None:
            super().backward(x, weights, dy, None, dweights)
        if dx is not None:
            filters = weights.reshape(self.spec.groups, *self._channels, -1)
            flipped = filters.swapaxes(1, 2)[..., ::-1]
            copy = scratch("flipped", flipped.shape, weights.dtype)
            copy[...] = flipped
            self._mirrored.forward(dy, copy.reshape(self._mirrored.spec.weight_shape), None, dx)

    @cached_property
    def _mirrored(self) -> Convolution:
        spec = self.spec
        pad = tuple(spec.kernel[0] - 1 - each for each in spec.pad)
        turned = replace(spec, input_shape=spec.output_shape, outputs=spec.input_shape[1])
        return self.engine.prepare(replace(turned, pad=pad, transposed=False))


def _plane_size(rows: int, columns: int) -> int:
    return _odd_vectors(rows * _round_up(columns, PANEL if columns > PANEL else LANES))


def _round_up(count: int, multiple: int = LANES) -> int:
    return -(-count // multiple) * multiple


def _odd_vectors(count: int) -> int:
    """A stride of an odd number of cache lines spreads over all cache sets."""
    return count | 16
