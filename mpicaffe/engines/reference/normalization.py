"""Batch normalisation and local response normalisation."""

from numpy import ndarray

from mpicaffe.engines import operations


class BatchNorm(operations.BatchNorm):
    def forward(
        self,
        x: ndarray,
        mean: ndarray,
        variance: ndarray,
        gain: ndarray,
        shift: ndarray,
        y: ndarray,
    ) -> None:
        x = self._by_channel(x)
        if self.spec.batch_statistics:
            mean[...] = x.mean(axis=(0, 2))
            variance[...] = x.var(axis=(0, 2))
        deviation = self.engine.xp.sqrt(variance + self.spec.eps)[:, None]
        self._normalized = (x - mean[:, None]) / deviation
        self._gain, self._deviation = gain[:, None].copy(), deviation
        result = self._normalized * gain[:, None] + shift[:, None]
        if self.spec.relu:
            self._active = result > 0
            result = result * self._active
        y[...] = result.reshape(y.shape)

    def backward(self, x: ndarray, dy: ndarray, dx: ndarray) -> tuple[ndarray, ndarray]:
        dy = self._by_channel(dy)
        if self.spec.relu:
            dy *= self._active
        dgain, dshift = (dy * self._normalized).sum(axis=(0, 2)), dy.sum(axis=(0, 2))
        dy *= self._gain
        if self.spec.batch_statistics:
            count = dy.size // len(dshift)
            dy = dy - self._gain * (dshift[:, None] + self._normalized * dgain[:, None]) / count
        dx[...] = (dy / self._deviation).reshape(dx.shape)
        return dgain, dshift

    def _by_channel(self, array: ndarray) -> ndarray:
        return array.reshape(*self.spec.shape[:2], -1)


class LRN(operations.LRN):
    def forward(self, x: ndarray, y: ndarray) -> None:
        y[...] = x * self._base(x) ** -self.spec.beta

    def backward(self, x: ndarray, dy: ndarray, dx: ndarray) -> None:
        spec, base = self.spec, self._base(x)
        direct = dy * base**-spec.beta
        dx[...] = direct - 2 * spec.alpha * spec.beta * x * self._window_mean(direct * x / base)

    def _base(self, x: ndarray) -> ndarray:
        return self.spec.k + self.spec.alpha * self._window_mean(x * x)

    def _window_mean(self, array: ndarray) -> ndarray:
        size = self.spec.size
        for axis in (1,) if self.spec.across_channels else (2, 3):
            array = array.swapaxes(0, axis)
            padded = self.engine.xp.pad(array, [(size // 2, size // 2), (0, 0), (0, 0), (0, 0)])
            total = sum(padded[start : start + len(array)] for start in range(size))
            array = (total / size).swapaxes(0, axis)  # type: ignore[union-attr]
        return array
