"""Scale, Bias, PReLU and Axpy: factors and shifts that repeat along the rows of a matrix."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy import ndarray

from mpicaffe.engines.cuda.launcher import THREADS, blocks_for, vector_width
from mpicaffe.engines.cuda.operation import OnDevice
from mpicaffe.engines.operations import pointwise

_WARP = 32
_LEAST_ROWS = 8  # for each thread, to be worth loading its factors
_SECTOR = 8  # floats that memory delivers together


class Matrices(NamedTuple):
    """An array's memory, as kernels/scaling.cu sees it."""

    sets: int
    rows: int
    columns: int
    shared: bool  # a set has one factor, not one for each column


@functools.lru_cache(maxsize=1024)
def matrices(spec: pointwise.ScalingSpec) -> Matrices | None:
    """None if the factors lie in another order than the array, or repeat on both of their sides."""
    axes = [axis for axis in spec.layout.axes(len(spec.shape)) if spec.shape[axis] != 1]
    spanned = [axis for axis in axes if spec.start <= axis < spec.stop]
    runs = [
        (varies, math.prod(spec.shape[axis] for axis in run))
        for varies, run in itertools.groupby(axes, spanned.__contains__)
    ]
    columns = runs.pop()[1] if runs and runs[-1][0] else None
    rows = runs.pop()[1] if runs else 1
    sets = runs.pop()[1] if runs else 1
    if runs or spanned != sorted(spanned):
        return None
    if columns is not None:
        return Matrices(sets, rows, columns, shared=False)
    columns = math.gcd(rows, THREADS)
    return Matrices(sets, rows // columns, columns, shared=True)


def fits(spec: pointwise.ScalingSpec, engine: object) -> bool:
    return matrices(spec) is not None


class _Cover(NamedTuple):
    """How a kernel's threads cover the matrices."""

    grid: tuple[int, int]
    block: tuple[int, int]
    width: int
    settings: tuple[int, ...]  # its first arguments


class Scaling(OnDevice, pointwise.Scaling):
    def setup(self) -> None:
        found = matrices(self.spec)
        assert found
        self._matrices, self.layout = found, self.spec.layout
        self.format = self.format._replace(layout=self.layout)

    def forward(self, x: ndarray, factors: ndarray, shifts: ndarray | None, y: ndarray) -> None:
        self._pass("scale", (self.spec.negatives_only, factors, shifts), x, y)

    def axpy(self, x: ndarray, factors: ndarray, addend: ndarray, y: ndarray) -> None:
        self._pass("axpy", (factors,), x, addend, y)

    def shift(self, x: ndarray, shifts: ndarray, y: ndarray) -> None:
        self._pass("scale", (False, None, shifts), x, y)

    def backward(
        self,
        x: ndarray,
        factors: ndarray,
        dy: ndarray,
        dx: ndarray | None,
        dfactors: ndarray | None,
        dshifts: ndarray | None = None,
    ) -> None:
        needs_x = dfactors is not None or self.spec.negatives_only
        self._differentiate(factors, x if needs_x else None, dy, dx, [dfactors, dshifts])

    def backward_shifts(self, dy: ndarray, dshifts: ndarray) -> None:
        self._differentiate(None, None, dy, None, [None, dshifts])

    def _pass(self, kernel: str, operands: Sequence[Any], *images: ndarray) -> None:
        if images[0].size:
            arguments = *operands, *images
            self._run(kernel, self._cover(kernel, images, arguments), *arguments)

    def _differentiate(
        self,
        factors: ndarray | None,
        x: ndarray | None,
        dy: ndarray,
        dx: ndarray | None,
        sums: list[ndarray | None],
    ) -> None:
        wanted = {index: total for index, total in enumerate(sums) if total is not None}
        if not dy.size:
            for total in wanted.values():
                total.fill(0)
            return
        given = self.spec.negatives_only, factors, x, dy, dx
        cover = self._cover("scale_backward", (x, dy, dx), (*given, *sums))
        parts, (sets, _, columns, shared) = cover.grid[1], self._matrices
        if shared:
            parts, columns = parts * columns, 1
        if parts == 1 or not wanted:
            self._run("scale_backward", cover, *given, *sums)
            return
        partial = self.engine.scratch("work", 2 * sets * parts * columns).reshape(2, -1)
        targets = (partial[index] if index in wanted else None for index in range(2))
        self._run("scale_backward", cover, *given, *targets)
        pairs = [(partial[index], total) for index, total in wanted.items()]
        lanes = 1 if shared else _SECTOR if parts > _SECTOR else THREADS
        grid, block = (blocks_for(sets * columns, lanes), len(pairs)), (lanes, THREADS // lanes)
        sizes = sets * columns, parts, columns
        self.kernels.launch("add_parts", grid, block, *sizes, *pairs[0], *pairs[-1])

    def _cover(self, kernel: str, images: Sequence[Any], arguments: Sequence[Any]) -> _Cover:
        """`images` are those of the arguments that are shaped like x."""
        sets, rows, columns, shared = self._matrices
        width = vector_width(columns, *images)
        vectors = columns // width
        settings = rows, vectors, shared
        tiles = blocks_for(vectors, max(_WARP, THREADS // rows))
        lanes = blocks_for(vectors, tiles)
        depth = min(rows, THREADS // lanes)
        fitting = self.kernels.blocks_at_once(kernel, *settings, *arguments, width=width)
        most = max(1, fitting * self.engine.processors // (sets * tiles))
        parts = min(most, blocks_for(rows, depth * _LEAST_ROWS))
        return _Cover((sets * tiles, parts), (lanes, depth), width, settings)

    def _run(self, kernel: str, cover: _Cover, *arguments: Any) -> None:
        grid, block, width, settings = cover
        self.kernels.launch(kernel, grid, block, *settings, *arguments, width=width)
