"""Sums for each channel of a channels-last array, and BatchNorm."""

from collections.abc import Sequence
from typing import Any

from numpy import ndarray

from mpicaffe.engines import operations
from mpicaffe.engines.cuda.engine import CudaEngine
from mpicaffe.engines.cuda.launcher import THREADS, blocks_for, vector_width
from mpicaffe.engines.cuda.operation import OnDevice

_WARP = 32
_BLOCKS_PER_PROCESSOR = 8  # as many as fit on it at once
_LEAST_ROWS = 4  # for each thread
_FINISHED_TOGETHER = 8  # channels


class Sweep:
    """The grid with which the kernels of channels.cu cover some arrays of one shape."""

    def __init__(self, engine: CudaEngine, channels: int, *arrays: Any) -> None:
        self._engine, self._channels = engine, channels
        self.rows = arrays[0].size // channels
        self._width = vector_width(channels, *arrays)
        self._vectors = channels // self._width
        lanes = min(_WARP, 1 << (self._vectors - 1).bit_length())
        self._block = lanes, THREADS // lanes
        tiles = blocks_for(self._vectors, lanes)
        most = blocks_for(_BLOCKS_PER_PROCESSOR * engine.processors, tiles)
        self._grid = tiles, min(most, blocks_for(self.rows, self._block[1] * _LEAST_ROWS))

    def run(self, kernel: str, *arguments: Any) -> None:
        sizes = self.rows, self._vectors
        self._engine.kernels.launch(
            kernel, self._grid, self._block, *sizes, *arguments, width=self._width
        )

    def reduce(self, first: tuple[Any, ...], second: tuple[Any, ...]) -> None:
        """Run the two kernels of a sum, each given as its name and its own arguments."""
        parts, channels = self._grid[1], self._channels
        partial = self._engine.scratch("work", parts * 2 * channels)
        self.run(*first, partial)
        grid = (blocks_for(channels, _FINISHED_TOGETHER),)
        block = _FINISHED_TOGETHER, THREADS // _FINISHED_TOGETHER
        self._engine.kernels.launch(
            second[0], grid, block, parts, channels, partial, *second[1:], width=self._width
        )


def sum_channels(engine: CudaEngine, x: ndarray, totals: ndarray) -> None:
    Sweep(engine, totals.size, x).reduce(("begin_sums", x), ("finish_sums", totals, None))


class BatchNorm(OnDevice, operations.BatchNorm):
    can_add = can_recompute = True

    def setup(self) -> None:
        self._channels = self.spec.shape[1]
        self._saved = self.engine.zeros(4 * self._channels).reshape(4, self._channels)
        self._affine = self.spec.eps, *self._saved
        self._gradients = self.engine.zeros(self._channels), self.engine.zeros(self._channels)

    def forward(
        self,
        x: ndarray,
        mean: ndarray,
        variance: ndarray,
        gain: ndarray,
        shift: ndarray,
        y: ndarray,
        addend: ndarray | None = None,
    ) -> None:
        spec, sweep = self.spec, Sweep(self.engine, self._channels, x, y, addend)
        if spec.batch_statistics:
            sweep.reduce(("begin_moments", x), ("finish_moments", sweep.rows, x, mean, variance))
        affine = spec.eps, mean, variance, gain, shift, self._saved
        sweep.run("normalize", *affine, spec.relu or addend is not None, x, addend, y)

    def recompute(self, x: ndarray, y: ndarray) -> None:
        sweep = Sweep(self.engine, self._channels, x, y)
        sweep.run("normalize", *self._affine, None, self.spec.relu, x, None, y)

    def backward(self, x: ndarray, dy: ndarray, dx: ndarray) -> tuple[ndarray, ndarray]:
        sweep = Sweep(self.engine, self._channels, x, dy, dx)
        shared = (*self._affine, self.spec.relu, x, dy)
        sweep.reduce(("begin_gradient_sums", *shared), ("finish_sums", *self._gradients))
        share = self.spec.batch_statistics / sweep.rows
        sweep.run("normalize_backward", *shared, share, *self._gradients, dx)
        return self._gradients

    def track(
        self,
        batch: Sequence[ndarray],
        running: Sequence[ndarray],
        kept: float,
        correction: float,
        averages: bool,
    ) -> None:
        settings = self._channels, kept, correction, averages
        self.kernels.launch("track_statistics", (1,), (THREADS,), *settings, *batch, *running)
