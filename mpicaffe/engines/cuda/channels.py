"""Passes over a channels-last array in which each thread keeps to its channels, and their sums."""

from typing import Any

from numpy import ndarray

from mpicaffe.engines.cuda.engine import CudaEngine
from mpicaffe.engines.cuda.launcher import THREADS, blocks_for, vector_width

_WARP = 32
_LEAST_ROWS = 4  # for each thread
_FINISHED_TOGETHER = 8  # channels


class Sweep:
    """The grid with which kernels that use sweep.h cover some arrays of one shape.

    It has no more blocks than the GPU runs at once, so none starts late and ends alone.
    """

    def __init__(self, engine: CudaEngine, channels: int, *arrays: Any) -> None:
        self._engine, self._channels = engine, channels
        self.rows = arrays[0].size // channels
        self.width = vector_width(channels, *arrays)
        self._vectors = channels // self.width
        lanes = min(_WARP, 1 << (self._vectors - 1).bit_length())
        self._block = lanes, THREADS // lanes
        self._tiles = blocks_for(self._vectors, lanes)

    def run(self, kernel: str, *arguments: Any) -> None:
        self._launch(self._parts(kernel, *arguments), kernel, *arguments)

    def reduce(self, first: tuple[Any, ...], second: tuple[Any, ...]) -> None:
        """Run the two kernels of a sum, each given as its name and its own arguments."""
        parts, channels = self._parts(*first, None), self._channels
        partial = self._engine.scratch("work", parts * 2 * channels)
        self._launch(parts, *first, partial)
        grid = (blocks_for(channels, _FINISHED_TOGETHER),)
        block = _FINISHED_TOGETHER, THREADS // _FINISHED_TOGETHER
        self._engine.kernels.launch(
            second[0], grid, block, parts, channels, partial, *second[1:], width=self.width
        )

    def _parts(self, kernel: str, *arguments: Any) -> int:
        """The rows of blocks."""
        engine, sizes = self._engine, (self.rows, self._vectors)
        fitting = engine.kernels.blocks_at_once(kernel, *sizes, *arguments, width=self.width)
        most = max(1, fitting * engine.processors // self._tiles)
        return min(most, blocks_for(self.rows, self._block[1] * _LEAST_ROWS))

    def _launch(self, parts: int, kernel: str, *arguments: Any) -> None:
        grid, sizes = (self._tiles, parts), (self.rows, self._vectors)
        self._engine.kernels.launch(kernel, grid, self._block, *sizes, *arguments, width=self.width)


def sum_channels(engine: CudaEngine, x: ndarray, totals: ndarray) -> None:
    Sweep(engine, totals.size, x).reduce(("begin_sums", x), ("finish_sums", totals, None))
