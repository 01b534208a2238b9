"""The instructions of `grouped.py`: a few positions of a plane, held in registers.

Each position has one vector of channels, which holds whole groups. Lane l has to meet lane l ^ r
for every r below the group's width. So the registers take turns with those r, in the order of
Gray's code and with one shuffle from each to the next, and all products are lane by lane.

A tile is given these, as pointers to where it starts:

    source, target: an image, at the vector's first channel
    sources, targets: their planes, whose entries are added to that
    runs: how many runs of each length there are, from the longest down, and then their offsets
    weights: a vector for each turn and tap, in the order of the runs
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from mpicaffe.engines.cpu import vector_ir
from mpicaffe.engines.cpu.convolution.grouped_planes import LONGEST_RUN
from mpicaffe.engines.cpu.vector_ir import LANES

FORWARD_POSITIONS = 12
BACKWARD_POSITIONS = 12 if vector_ir.HAS_AVX512 else 4  # each holds the input and its gradient


@intrinsic
def pointer(typing: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return vector_ir.data_pointer(context, builder, array, *values)

    return types.CPointer(array.dtype)(array, types.intp), emit


@intrinsic
def forward_tile(typing: Any, reading: Any, writing: Any, sizes: Any, relu: Any) -> Any:
    """`reading` is (source, sources, runs, weights), `writing` is (bias, target, targets), and
    `sizes` is (the width of a group, the lanes that exist).
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        bias, y, targets = cgutils.unpack_tuple(builder, values[1])
        width, lanes = cgutils.unpack_tuple(builder, values[2])
        tile = _Tile(builder, values[0], FORWARD_POSITIONS)
        sums = tile.variables(vector_ir.load(builder, bias))
        with tile.each_turn(width, sums):
            for length in range(LONGEST_RUN, 0, -1):
                with tile.each_run(length) as (weights, _):
                    for value, meetings in tile.slide(length):
                        for position, tap in meetings:
                            tile.add_product(sums[position], value, weights[tap])
        with builder.if_then(values[3]):
            for total in sums:
                builder.store(vector_ir.rectify(builder, builder.load(total)), total)
        tile.move(sums, y, targets, lanes, outwards=True)

    return types.none(reading, writing, sizes, types.boolean), emit


@intrinsic
def backward_tile(typing: Any, reading: Any, writing: Any, sizes: Any, wanted: Any) -> Any:
    """The source is dy, and `writing` is (the weights' gradients, x, dx, targets). `wanted` says
    whether x is read, and whether dx is written.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        sums, x, dx, targets = cgutils.unpack_tuple(builder, values[1])
        width, lanes = cgutils.unpack_tuple(builder, values[2])
        reads, writes = cgutils.unpack_tuple(builder, values[3])
        tile = _Tile(builder, values[0], BACKWARD_POSITIONS)
        zero = ir.Constant(vector_ir.vector_type(x.type.pointee), None)
        inputs, changes = tile.variables(zero), tile.variables(zero)
        with builder.if_then(reads):
            tile.move(inputs, x, targets, lanes, outwards=False)
        with tile.each_turn(width, inputs + changes):
            for length in range(LONGEST_RUN, 0, -1):
                with tile.each_run(length) as (weights, index):
                    places = tile.vectors(builder.gep(sums, [index]), length)
                    totals = [vector_ir.load(builder, place) for place in places]
                    for gradient, meetings in tile.slide(length):
                        for position, tap in meetings:
                            tile.add_product(changes[position], gradient, weights[tap])
                            factors = gradient, builder.load(inputs[position])
                            totals[tap] = vector_ir.multiply_add(builder, *factors, totals[tap])
                    for place, total in zip(places, totals, strict=True):
                        vector_ir.store(builder, place, total)
        with builder.if_then(writes):
            tile.move(changes, dx, targets, lanes, outwards=True)

    return types.none(reading, writing, sizes, wanted), emit


class _Tile:
    def __init__(self, builder: Any, reading: Any, positions: int) -> None:
        self._builder, self._positions = builder, positions
        pointers = cgutils.unpack_tuple(builder, reading)
        self._source, self._sources, self._runs, self._weights = pointers
        self._weight = cgutils.alloca_once_value(builder, cgutils.intp_t(0))
        self._run = cgutils.alloca_once(builder, self._runs.type)

    def variables(self, value: Any) -> list[Any]:
        return [cgutils.alloca_once_value(self._builder, value) for _ in range(self._positions)]

    def vectors(self, start: Any, count: int) -> list[Any]:
        return [self._at(start, index * LANES) for index in range(count)]

    def add_product(self, total: Any, a: Any, b: Any) -> None:
        builder = self._builder
        builder.store(vector_ir.multiply_add(builder, a, b, builder.load(total)), total)

    @contextmanager
    def each_turn(self, width: Any, variables: list[Any]) -> Iterator[None]:
        """The last shuffle puts the lanes back."""
        builder, one = self._builder, width.type(1)
        with vector_ir.rolled_loop(builder, width) as turn:
            builder.store(self._at(self._runs, LONGEST_RUN), self._run)
            yield
            following, half = builder.add(turn, one), builder.lshr(width, one)
            with builder.if_then(cgutils.is_not_null(builder, half)):
                lowest = builder.and_(following, builder.neg(following))
                flipped = builder.select(builder.icmp_signed("<", lowest, half), lowest, half)
                for bit in (1 << place for place in range(LANES.bit_length() - 1)):
                    with builder.if_then(builder.icmp_signed("==", flipped, flipped.type(bit))):
                        self._flip(variables, bit)

    @contextmanager
    def each_run(self, length: int) -> Iterator[tuple[list[Any], Any]]:
        """Of that length. Yields its weights, and the index of the first."""
        builder = self._builder
        count = builder.load(self._at(self._runs, LONGEST_RUN - length))
        with vector_ir.rolled_loop(builder, count):
            index = builder.load(self._weight)
            places = self.vectors(builder.gep(self._weights, [index]), length)
            yield [vector_ir.load(builder, place) for place in places], index
            builder.store(builder.add(index, index.type(length * LANES)), self._weight)
            builder.store(self._at(builder.load(self._run), 1), self._run)

    def slide(self, length: int) -> Iterator[tuple[Any, list[tuple[int, int]]]]:
        """Each vector that the current run reads, with the positions and taps that it meets."""
        builder = self._builder
        first = builder.gep(self._sources, [builder.load(builder.load(self._run))])
        for step in range(self._positions + length - 1):
            pixel = builder.gep(self._source, [builder.load(self._at(first, step))])
            taps = (tap for tap in range(length) if 0 <= step - tap < self._positions)
            yield vector_ir.load(builder, pixel), [(step - tap, tap) for tap in taps]

    def move(self, variables: Any, image: Any, places: Any, lanes: Any, outwards: bool) -> None:
        """Between the registers and those of the positions that are pixels."""
        builder = self._builder
        is_whole = builder.icmp_signed("==", lanes, lanes.type(LANES))
        with builder.if_else(is_whole, likely=True) as (whole, partial):
            with whole:
                self._move(variables, image, places, None, outwards)
            with partial:
                mask = vector_ir.first_lanes(builder, lanes)
                self._move(variables, image, places, mask, outwards)

    def _move(self, variables: Any, image: Any, places: Any, mask: Any, outwards: bool) -> None:
        builder = self._builder
        for position, variable in enumerate(variables):
            place = builder.load(self._at(places, position))
            with builder.if_then(builder.icmp_signed(">=", place, place.type(0)), likely=True):
                pixel = builder.gep(image, [place])
                if outwards:
                    vector_ir.store(builder, pixel, builder.load(variable), mask)
                else:
                    builder.store(vector_ir.load(builder, pixel, mask), variable)

    def _flip(self, variables: list[Any], bit: int) -> None:
        builder, lanes = self._builder, [lane ^ bit for lane in range(LANES)]
        order = ir.Constant(vector_ir.vector_type(vector_ir.I32), lanes)
        for variable in variables:
            value = builder.load(variable)
            builder.store(builder.shuffle_vector(value, value, order), variable)

    def _at(self, start: Any, index: int) -> Any:
        return self._builder.gep(start, [cgutils.intp_t(index)])
