"""The poolings that an engine may lack: max with its mask, and stochastic."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from mpicaffe.engines import operations
from mpicaffe.engines.base import Engine
from mpicaffe.engines.operations.pooling import LOWEST


class _GatheredPooling(operations.Pooling):
    """Works on arrays of planes x taps x windows, so that all loops are long ones."""

    name = "array code"

    @cached_property
    def _table(self) -> np.ndarray:
        """Taps x windows: the place in a plane that each covers, or -1 outside it."""
        spec, axes = self.spec, []
        for axis in range(2):
            starts = np.arange(spec.output_shape[2 + axis]) * spec.stride[axis] - spec.pad[axis]
            axes.append(starts[:, None] + np.arange(spec.kernel[axis]))
        rows, columns = axes[0][:, None, :, None], axes[1][None, :, None, :]
        height, width = spec.input_shape[2:]
        inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
        table = np.where(inside, rows * width + columns, -1)
        return self.engine.from_host(table.reshape(-1, math.prod(spec.kernel)).T.copy())

    def _windows(self, x: np.ndarray, outside: float) -> np.ndarray:
        planes = self._planes(outside)
        planes[:, :-1] = x.reshape(len(planes), planes.shape[1] - 1)
        return planes.take(self._table, axis=1)

    def _scatter(self, places: np.ndarray, values: np.ndarray, dx: np.ndarray) -> None:
        xp, planes = self.engine.xp, self._planes(0)
        size = planes.shape[1]
        starts = xp.arange(len(planes)).reshape(-1, *[1] * (values.ndim - 1)) * size
        xp.add.at(planes.reshape(-1), (starts + places % size).ravel(), values.ravel())
        dx[...] = planes[:, :-1].reshape(dx.shape)

    def _planes(self, value: float) -> np.ndarray:
        """Each has one more element at its end, which is the place -1."""
        images, channels, height, width = self.spec.input_shape
        shape = (images * channels, height * width + 1)
        return self.engine.xp.full(shape, value, self.engine.dtype)


class _OnePick(_GatheredPooling):
    outside: float

    def _choose(self, windows: np.ndarray) -> np.ndarray:
        """Marks taps, of which the first in each window is picked."""
        raise NotImplementedError

    def forward(self, x: np.ndarray, y: np.ndarray) -> None:
        xp, windows = self.engine.xp, self._windows(x, self.outside)
        planes, taps, count = windows.shape
        # As argmax would find it, but many times faster.
        earliness = xp.arange(taps, dtype=np.min_scalar_type(taps))[::-1, None]
        chosen = self._choose(windows) | xp.isnan(windows)  # with a NaN, nothing else is
        first = taps - 1 - (chosen * earliness).max(axis=1).astype(np.intp)
        picks = first * count + xp.arange(count)
        self.places = self._table.take(picks)
        picks += xp.arange(planes)[:, None] * (taps * count)
        y[...] = windows.take(picks).reshape(y.shape)

    def backward(self, dy: np.ndarray, dx: np.ndarray) -> None:
        self._scatter(self.places, dy.reshape(self.places.shape), dx)


class MaxPooling(_OnePick):
    outside = LOWEST
    can_locate = True

    def locate(self, mask: np.ndarray) -> None:
        mask[...] = self.places.reshape(mask.shape)

    def _choose(self, windows: np.ndarray) -> np.ndarray:
        return windows == windows.max(axis=1, keepdims=True)


class StochasticPooling(_OnePick):
    """Picks each value with a probability in proportion to it."""

    outside = 0

    def __init__(
        self, spec: operations.PoolingSpec, engine: Engine, draw: Callable[[int], np.ndarray]
    ) -> None:
        super().__init__(spec, engine)
        self._draw = draw

    def _choose(self, windows: np.ndarray) -> np.ndarray:
        running = windows.copy()
        for tap in range(1, len(self._table)):  # cumsum is slow along any axis but the last
            running[:, tap] += running[:, tap - 1]
        totals = running[:, -1:]
        thresholds = totals * self._draw(totals.size).reshape(totals.shape)
        return (running >= thresholds) & (self._table >= 0)


class ExpectedPooling(_GatheredPooling):
    """What stochastic pooling gives on average: the sum of squares over the sum."""

    def forward(self, x: np.ndarray, y: np.ndarray) -> None:
        xp, self._x = self.engine.xp, self._windows(x, 0)
        totals = self._x.sum(axis=1, keepdims=True)
        self._shares = 1 / xp.where(totals > 0, totals, math.inf)
        self._y = (self._x**2).sum(axis=1, keepdims=True) * self._shares
        y[...] = self._y.reshape(y.shape)

    def backward(self, dy: np.ndarray, dx: np.ndarray) -> None:
        slopes = (2 * self._x - self._y) * self._shares
        self._scatter(self._table, slopes * dy.reshape(self._y.shape), dx)
