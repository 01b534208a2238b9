"""Batch normalisation and local response normalisation."""

from collections.abc import Sequence
from dataclasses import dataclass

from numpy import ndarray

from mpicaffe.engines.base import Operation, Spec
from mpicaffe.engines.layout import Shape
from mpicaffe.engines.operations.pointwise import ActivationSpec


@dataclass(frozen=True)
class BatchNormSpec(Spec["BatchNorm"]):
    """y = (x - mean) / sqrt(variance + eps) * gain + shift, for each channel."""

    shape: Shape
    eps: float
    batch_statistics: bool  # forward writes mean and variance, instead of reading them
    relu: bool = False  # applied in both directions


class BatchNorm(Operation[BatchNormSpec]):
    """`dx` may be `dy`. `y` may be `x` if no backward follows."""

    # Whether forward takes an `addend` after `y`, to give max(0, the result + addend).
    can_add = False
    can_differentiate_sum = False  # whether it then has `keep_signs` and `backward_of_sum`
    can_recompute = False
    can_activate = False  # whether its engine prepares an ActivatedBatchNormSpec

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
        """Returns the gradients of gain and shift. As in-place Scale and ReLU layers would, it
        leaves in `dy` the gradient of the normalised values.
        """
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

    def keep_signs(self) -> None:
        """From now on, have forward with an `addend` note which of its results are positive."""
        raise NotImplementedError

    def backward_of_sum(
        self, x: ndarray, dy: ndarray, more: ndarray | None, dx: ndarray
    ) -> tuple[ndarray, ndarray]:
        """Backward for a result whose gradient is dy + more. It leaves the addend's in `dy`."""
        raise NotImplementedError

    def recompute(self, x: ndarray, y: ndarray) -> None:
        """The last forward's result again, to the bit, if `can_recompute`."""
        raise NotImplementedError

    def track(
        self,
        batch: Sequence[ndarray],
        running: Sequence[ndarray],
        kept: float,
        correction: float,
        averages: bool,
    ) -> None:
        """Add a batch's mean and corrected variance to the running means, variances and weight.

        Those are decayed sums, or with `averages` decayed averages whose weight stays 1.
        """
        (mean, variance), (means, variances, weight) = batch, running
        unbiased = correction * variance
        if averages:
            fresh = 1 - kept * weight  # the first batch finds a weight of 0, and counts alone
            means += fresh * (mean - means)
            variances += fresh * (unbiased - variances)
            weight[...] = 1
        else:
            means[...] = kept * means + mean
            variances[...] = kept * variances + unbiased
            weight[...] = kept * weight + 1

    def _by_channel(self, array: ndarray) -> ndarray:
        return array.reshape(*self.spec.shape[:2], -1)


@dataclass(frozen=True)
class ActivatedBatchNormSpec(BatchNormSpec):
    """Followed by an activation whose slope is known from its input. Without one, the negative
    results are multiplied by the operation's `slopes`. The layers themselves are its reference.
    """

    activation: ActivationSpec | None = None


class ActivatedBatchNorm(BatchNorm):
    slopes: ndarray  # one for all channels or for each, which the caller sets before forward
    dslopes: ndarray | None = None  # if the caller sets it, backward fills it


@dataclass(frozen=True)
class LRNSpec(Spec["LRN"]):
    """y = x * (k + alpha * mean of x^2 over the window) ** -beta"""

    shape: Shape
    across_channels: bool
    size: int
    alpha: float
    beta: float
    k: float


class LRN(Operation[LRNSpec]):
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


BatchNormSpec.register("reference", BatchNorm)
LRNSpec.register("reference", LRN)
