"""The matrices of Winograd's F(m, r), and intrinsics that apply one to each axis of a tile.

For a tile d of m + r - 1 inputs and a filter g of r weights, the m outputs are
A'[(G g) * (B' d)]: a product of polynomials, evaluated at a few points and at infinity.
"""

import math
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.polynomial.polynomial import polyfromroots

from mpicaffe.engines.cpu import vector_ir
from mpicaffe.engines.cpu.convolution.tile_access import ImageTile, Tile
from mpicaffe.engines.cpu.simd import LANES, indices

# By tile size. Points near 1 keep rounding errors small, and opposite ones share their sums.
POINTS = {
    1: (),
    6: (0, 0.625, -0.625, 1.5, -1.5),
    7: (0, 0.5, -0.5, 1, -1, 2),
    8: (0, 0.5, -0.5, 1, -1, 2, -2),
    10: (0, 0.4375, -0.4375, 0.8125, -0.8125, 1.1875, -1.1875, 2.5, -2.5),
    12: (0, 0.3125, -0.3125, 0.625, -0.625, 1, -1, 1.5625, -1.5625, 3.3125, -3.3125),
}
# A bound on an output's rounding error, over the summed magnitudes of its tile's products, each
# weighted by its largest coefficient. The worst measured, with 256 channels, is a quarter of this.
NOISE = 2.0**-20


Pair = tuple[np.ndarray, ...]  # the matrix that goes down a tile, and the one that goes across


class Tiling(NamedTuple):
    """F(m, r) down the image and across it. F(1, 1) leaves an axis as it is."""

    outputs: tuple[int, ...]  # each m
    filter: tuple[int, ...]  # each r

    @property
    def inputs(self) -> tuple[int, ...]:
        return tuple(m + r - 1 for m, r in zip(*self, strict=True))

    @property
    def planes(self) -> int:
        return math.prod(self.inputs)

    @property
    def variant(self) -> str:
        return "".join(f"_{size}" for size in self.outputs + self.filter)


@dataclass(frozen=True)
class Matrices:
    """Each leads into the transformed domain, and its transpose leads out."""

    inputs: Pair  # B'
    weights: Pair  # G
    outputs: Pair  # A


def matrices(tiling: Tiling) -> Matrices:
    return Matrices(*zip(*map(_of_one_axis, *tiling), strict=True))


def transposed(pair: Pair) -> Pair:
    return tuple(matrix.T for matrix in pair)


def _of_one_axis(m: int, r: int) -> list[np.ndarray]:
    points = np.array(POINTS[m + r - 1], float)
    others = [np.delete(points, index) for index in range(len(points))]
    inputs = [[*polyfromroots(rest), 0] for rest in others] + [polyfromroots(points)]
    scales = [np.prod(point - rest) for point, rest in zip(points, others, strict=True)] + [1]

    def powers(count: int) -> np.ndarray:
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    exact = np.array(inputs), powers(r) / np.array(scales)[:, None], powers(m)
    return [matrix.astype(np.float32) for matrix in exact]


def define_transform(
    pair: Pair,
    *,
    clipped: str = "",
    masked: bool = False,
    finish: str = "store",
    ahead: tuple[int, int] = (0, 0),
) -> Any:
    """An intrinsic for target = pair[0] . source . pair[1]', on one vector of channels.

    Places are (index, row stride, column stride). The `clipped` side, "source" or "target", is
    an image, and the call's `edge` is then (window, lanes, bias, floor) instead of None. The image
    exists only in the window, (first row, end row, first column, end column), and if `masked`
    only in the first lanes. `finish` is "store", "add" (to the target), or "activate": add the
    bias, and raise to at least the floor. `ahead` says for source and target how far to prefetch:
    in an image, the columns from one tile to the next, and otherwise elements.

    It returns whether "activate" has met a result that may be only noise, or is not finite.
    """
    down, across = pair

    @intrinsic
    def transform(
        typing: Any, source: Any, source_place: Any, target: Any, target_place: Any, edge: Any
    ) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            window, lanes, bias, floor = (
                cgutils.unpack_tuple(builder, values[4]) if clipped else [None] * 4
            )
            mask = vector_ir.first_lanes(builder, lanes) if masked else None
            sides: dict[str, Tile] = {}
            for side, kind, at, size in (("source", source, 0, 1), ("target", target, 2, 0)):
                start, *strides = cgutils.unpack_tuple(builder, values[at + 1])
                origin = vector_ir.data_pointer(context, builder, kind, values[at], start)
                place = (builder, origin, strides, ahead[at // 2])
                sides[side] = (
                    ImageTile(*place, (down.shape[size], across.shape[size]), window, mask)
                    if side == clipped
                    else Tile(*place)
                )
            doubt = _Doubt(builder, pair, window, bias) if finish == "activate" else None
            half = []
            for j in range(across.shape[1]):
                column = [sides["source"].load(i, j) for i in range(down.shape[1])]
                if doubt:
                    doubt.note_products(j, column)
                half.append(_apply(builder, down, column))
            for i, line in enumerate(zip(*half, strict=True)):
                row = _apply(builder, across, list(line))
                if doubt:
                    doubt.note_results(i, row)
                for j, value in enumerate(row):
                    if finish == "add":
                        value = builder.fadd(value, sides["target"].load(i, j))
                    if doubt:
                        value = vector_ir.at_least(builder, builder.fadd(value, bias), floor)
                    sides["target"].store(i, j, value)
            return doubt.arises(mask) if doubt else cgutils.false_bit

        return types.boolean(source, indices(3), target, indices(3), edge), emit

    return transform


class _Doubt:
    """Emits the comparison of a tile's smallest result with its noise, lane by lane.

    One of two opposite points stands for both, which saves most of the work. The smaller sum errs
    on the side of trust by about 2.5, which NOISE has to spare.
    """

    def __init__(self, builder: Any, pair: Pair, window: Any, bias: Any) -> None:
        self._builder = builder
        self._down, self._across = reaches = [np.abs(matrix).max(axis=0) for matrix in pair]
        for reach, matrix in zip(reaches, pair, strict=True):
            reach[[second for _, second in _twins(matrix.T)]] = 0
        _, self._bottom, _, self._right = cgutils.unpack_tuple(builder, window)
        self._noise = builder.fsub(bias, bias)  # NaN unless the bias is finite
        self._least = ir.Constant(bias.type, [np.inf] * LANES)

    def note_products(self, j: int, column: list[Any]) -> None:
        builder = self._builder
        if self._across[j]:
            sizes = [vector_ir.magnitude(builder, value) for value in column]
            terms = [self._noise, _combine(builder, self._down, sizes)]
            self._noise = _combine(builder, np.array([1, NOISE * self._across[j]]), terms)

    def note_results(self, i: int, row: list[Any]) -> None:
        builder, smaller = self._builder, partial(vector_ir.smaller, self._builder)
        sizes = [vector_ir.magnitude(builder, value) for value in row]
        least = reduce(
            smaller, [self._unless_past(self._right, *each) for each in enumerate(sizes)]
        )
        self._least = smaller(self._unless_past(self._bottom, i, least), self._least)

    def arises(self, mask: Any) -> Any:
        builder = self._builder
        return vector_ir.falls_short(builder, builder.fsub(self._least, self._noise), mask)

    def _unless_past(self, end: Any, index: int, size: Any) -> Any:
        """Results two or more past the image's edge see only padding, and would all be in doubt."""
        if index < 2:
            return size
        builder, number = self._builder, size.type.element
        is_inside = builder.icmp_signed("<", end.type(index), end)
        excuse = builder.select(is_inside, number(0), number(np.inf))
        return builder.fadd(size, vector_ir.broadcast(builder, excuse))


def _apply(builder: Any, matrix: np.ndarray, values: list[Any]) -> list[Any]:
    """matrix . values, sharing the work of rows, or columns, that differ only in signs."""
    matrix = matrix.copy()
    if not _twins(matrix):
        for i, j in _twins(matrix.T):
            same = matrix[:, i] == matrix[:, j]
            values[i], values[j] = (
                builder.fadd(values[i], values[j]),
                builder.fsub(values[i], values[j]),
            )
            matrix[:, i], matrix[:, j] = matrix[:, i] * same, matrix[:, i] * ~same
    results = {}
    for i, j in _twins(matrix):
        same = matrix[i] == matrix[j]
        even, odd = (_combine(builder, matrix[i] * keep, values) for keep in (same, ~same))
        results[i], results[j] = builder.fadd(even, odd), builder.fsub(even, odd)
    return [results.get(i) or _combine(builder, row, values) for i, row in enumerate(matrix)]


def _twins(matrix: np.ndarray) -> list[tuple[int, int]]:
    sizes = np.abs(matrix)
    return [(i, i + 1) for i in range(1, len(matrix) - 1, 2) if (sizes[i] == sizes[i + 1]).all()]


def _combine(builder: Any, weights: np.ndarray, values: list[Any]) -> Any:
    terms = [
        (float(weight), value) for weight, value in zip(weights, values, strict=True) if weight
    ]
    total = None
    for weight, value in sorted(terms, key=lambda term: term[0] != 1):
        factor = ir.Constant(value.type, [weight] * LANES)
        if total is None:
            total = value if weight == 1 else builder.fmul(value, factor)
        elif abs(weight) == 1:
            total = (builder.fadd if weight > 0 else builder.fsub)(total, value)
        else:
            total = vector_ir.multiply_add(builder, value, factor, total)
    return ir.Constant(values[0].type, None) if total is None else total
