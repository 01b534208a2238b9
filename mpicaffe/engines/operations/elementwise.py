"""ReLU, sums, dropout and the data transform."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy import ndarray

from mpicaffe.engines.base import Operation, Spec
from mpicaffe.engines.layout import Layout

# Two rounds of multiply and shift, each keyed by one half of the 64-bit key.
DROPOUT_MULTIPLIERS = (0x85EBCA6B, 0xC2B2AE35)


def random_bits(xp: Any, key: int, first: int, count: int) -> ndarray:
    """A 32-bit hash of the key and each position from `first` on."""
    bits = xp.arange(first, first + count, dtype=np.uint64).astype(np.uint32)
    for half, multiplier in zip(divmod(key, 2**32), DROPOUT_MULTIPLIERS, strict=True):
        bits += np.uint32(half)
        bits ^= bits >> np.uint32(16)
        bits *= np.uint32(multiplier)
        bits ^= bits >> np.uint32(13)
        bits *= np.uint32(multiplier)
    return bits


@dataclass(frozen=True)
class ReLUSpec(Spec["ReLU"]):
    negative_slope: float


class ReLU(Operation[ReLUSpec]):
    """Takes any one layout, and works in place."""

    def forward(self, x: ndarray, y: ndarray) -> None:
        xp = self.engine.xp
        y[...] = xp.maximum(x, 0) + self.spec.negative_slope * xp.minimum(x, 0)

    def backward(self, x: ndarray, dy: ndarray, dx: ndarray, copy: ndarray | None = None) -> None:
        """`copy` receives dx too."""
        dx[...] = self.engine.xp.where(x > 0, dy, dy * self.spec.negative_slope)
        if copy is not None:
            copy[...] = dx


@dataclass(frozen=True)
class SumSpec(Spec["Sum"]):
    relu: bool = False


class Sum(Operation[SumSpec]):
    """Takes any one layout, and works in place."""

    def apply(self, a: ndarray, b: ndarray, out: ndarray) -> None:
        self.engine.xp.add(a, b, out=out)
        if self.spec.relu:
            self.engine.rectify(out)


@dataclass(frozen=True)
class DropoutSpec(Spec["Dropout"]):
    ratio: float

    @property
    def threshold(self) -> int:
        """An element is dropped when its 32-bit hash is below this."""
        return int(self.ratio * 2**32)


class Dropout(Operation[DropoutSpec]):
    def apply(self, x: ndarray, y: ndarray, key: int, first: int) -> None:
        """Forward or backward. A hash of (key, first + i) decides on element i, counted in
        channels-last order whatever the layout.
        """
        bits = random_bits(self.engine.xp, key, first, x.size)
        kept = Layout.CHANNELS_LAST.view(bits >= self.spec.threshold, x.shape)
        y[...] = x * kept * (1 / (1 - self.spec.ratio))

    def choose(self, key: int, first: int) -> None:
        """Give new arguments to the calls of `apply` that a device has recorded."""


@dataclass(frozen=True)
class TransformSpec(Spec["Transform"]):
    scales: tuple[float, ...]  # one for each channel


class Transform(Operation[TransformSpec]):
    @cached_property
    def scales(self) -> ndarray:
        return self.engine.from_host(np.array(self.spec.scales, self.engine.dtype))

    def apply(self, crops: ndarray, placement: ndarray, mean: ndarray, y: ndarray) -> None:
        """y = (crops - mean) * scales, mirrored where asked.

        `crops` is in C order. `placement` holds (row, column, mirror) for each image: where in
        `mean` the crop lies. A mean of shape (channels, 1, 1) applies to every position.
        """
        xp = self.engine.xp
        row, column, mirror = (placement[:, i, None, None, None] for i in range(3))
        if mean.shape[1:] != (1, 1):
            channels, rows, columns = (xp.arange(size) for size in crops.shape[1:])
            mean = mean[channels[:, None, None], row + rows[:, None], column + columns]
        result = (crops.astype(y.dtype) - mean) * self.scales[:, None, None]
        y[...] = xp.where(mirror != 0, result[..., ::-1], result)


ReLUSpec.register("reference", ReLU)
SumSpec.register("reference", Sum)
DropoutSpec.register("reference", Dropout)
TransformSpec.register("reference", Transform)
