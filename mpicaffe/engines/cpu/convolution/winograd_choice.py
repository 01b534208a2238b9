"""Which Winograd algorithm suits a convolution, by a count of its cost."""

import math
from collections.abc import Iterator

from mpicaffe.engines.cpu.convolution.winograd_transforms import Tiling
from mpicaffe.engines.cpu.microkernel import ROWS
from mpicaffe.engines.cpu.simd import LANES
from mpicaffe.engines.operations import ConvolutionSpec

# Outputs along a tile, by the filter's length. These round to about 1e-5, and larger ones worse.
# The axes' errors multiply, so a filter of one row or column can have longer tiles.
_TILES = {2: 5, 3: 4, 4: 4, 5: 4, 6: 3, 7: 2}
_LINE_TILES = {3: 4, 4: 5, 5: 6, 6: 5, 7: 6, 8: 5, 9: 4}
_COMMON = {(3, 3): (4, 5), (5, 5): (4,)}
_WORTH_COMPILING = 1 << 23  # multiplications, for the other filters

# Costs in vector multiplications, for each element of a tile and vector of channels.
TRANSFORM_COST = 8
WEIGHT_COST = 16
_BLOCK_COST = 8  # in place of WEIGHT_COST
_DIRECT_COST = 24  # the same for each tap of a direct convolution

_FEW_TILES = 32
# In transformed elements: weights that stay in cache anyway, and that would take too much memory.
_SMALL_WEIGHTS, _HUGE_WEIGHTS = 1 << 18, 1 << 26


def choose_tile(spec: ConvolutionSpec) -> Tiling | None:
    """The cheapest tiling, or None if direct convolution is about as cheap."""
    costs = [(relative_cost(spec, tiling), tiling) for tiling in _candidates(spec)]
    return min(costs)[1] if costs and min(costs)[0] < 0.8 else None


def relative_cost(spec: ConvolutionSpec, tiling: Tiling) -> float:
    """As a share of a direct convolution's."""
    inputs, outputs = spec.weight_shape[1], spec.outputs // spec.groups
    products = inputs * math.ceil(outputs / LANES)
    transforms = TRANSFORM_COST * (math.ceil(inputs / LANES) + math.ceil(outputs / LANES))
    weights = _BLOCK_COST if works_in_blocks(spec, tiling) else WEIGHT_COST
    tiles = _count_tiles(spec, tiling)
    cost = (math.ceil(tiles / ROWS) * ROWS + weights) * products + tiles * transforms
    pixels = math.prod(spec.output_shape) // spec.outputs
    return tiling.planes * cost / ((pixels + _DIRECT_COST) * math.prod(spec.kernel) * products)


def grid_of(spec: ConvolutionSpec, tiling: Tiling) -> tuple[int, int]:
    """An image's rows and columns of tiles."""
    (*_, height, width), (m_h, m_w) = spec.output_shape, tiling.outputs
    return -(-height // m_h), -(-width // m_w)


def _count_tiles(spec: ConvolutionSpec, tiling: Tiling) -> int:
    return spec.input_shape[0] * math.prod(grid_of(spec, tiling))


def works_in_blocks(spec: ConvolutionSpec, tiling: Tiling) -> bool:
    """Whether to transform the weights a block at a time, and all tiles at once."""
    inputs, outputs = spec.weight_shape[1], spec.outputs // spec.groups
    size = tiling.planes * inputs * outputs
    most = min(inputs, outputs) // 2 if size > _HUGE_WEIGHTS else _FEW_TILES
    return size > _SMALL_WEIGHTS and _count_tiles(spec, tiling) <= most


def _candidates(spec: ConvolutionSpec) -> Iterator[Tiling]:
    kernel = spec.kernel
    if spec.stride != (1, 1) or spec.dilation != (1, 1):
        return
    if spec.transposed and any(pad >= r for pad, r in zip(spec.pad, kernel, strict=True)):
        return  # its mirrored convolution would need a negative pad
    if kernel in _COMMON:
        yield from (Tiling((m, m), kernel) for m in _COMMON[kernel])
    elif math.prod(spec.output_shape + spec.weight_shape[1:]) >= _WORTH_COMPILING:
        tiles = _LINE_TILES if 1 in kernel else _TILES
        if max(kernel) in tiles:
            yield Tiling(tuple(tiles.get(r, 1) for r in kernel), kernel)
