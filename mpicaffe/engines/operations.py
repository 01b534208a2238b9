"""The hot operations: a spec that a layer fills in, and the calls that an engine supplies."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from numpy import ndarray

from mpicaffe.engines.base import Complaint, Operation, Spec
from mpicaffe.engines.layout import Shape


@dataclass(frozen=True)
class ConvolutionSpec(Spec["Convolution"]):
    input_shape: Shape  # images, channels, then any number of spatial axes
    outputs: int
    groups: int
    kernel: Shape
    stride: Shape
    pad: Shape
    dilation: Shape
    bias: bool
    c_order_only: bool = False  # the arrays are reshaped views, which no other layout allows
    relu: bool = False  # applied in forward; its backward is the caller's
    transposed: bool = False  # for a Deconvolution, whose result is the input's gradient

    @cached_property
    def output_shape(self) -> Shape:
        axes = zip(
            self.input_shape[2:], self.kernel, self.stride, self.pad, self.dilation, strict=True
        )
        sizes = ((size + 2 * p - d * (k - 1) - 1) // s + 1 for size, k, s, p, d in axes)
        return (self.input_shape[0], self.outputs, *sizes)

    @property
    def weight_shape(self) -> Shape:
        return (self.outputs, self.input_shape[1] // self.groups, *self.kernel)


class Convolution(Operation[ConvolutionSpec], ABC):
    @abstractmethod
    def forward(self, x: ndarray, weights: ndarray, bias: ndarray | None, y: ndarray) -> None: ...

    @abstractmethod
    def backward(
        self,
        x: ndarray,
        weights: ndarray,
        dy: ndarray,
        dx: ndarray | None,
        dweights: ndarray | None,
    ) -> None: ...

    @abstractmethod
    def backward_bias(self, dy: ndarray, dbias: ndarray) -> None: ...


class TwoPassConvolution(Convolution):
    """For algorithms whose two gradients share no work."""

    def backward(
        self,
        x: ndarray,
        weights: ndarray,
        dy: ndarray,
        dx: ndarray | None,
        dweights: ndarray | None,
    ) -> None:
        if dweights is not None:
            self.backward_weights(x, dy, dweights)
        if dx is not None:
            self.backward_input(dy, weights, dx)

    @abstractmethod
    def backward_input(self, dy: ndarray, weights: ndarray, dx: ndarray) -> None: ...

    @abstractmethod
    def backward_weights(self, x: ndarray, dy: ndarray, dweights: ndarray) -> None: ...


@dataclass(frozen=True)
class PoolingSpec(Spec["Pooling"]):
    """Windows may hang over the padded edge. MAX takes the first of equal values, or a NaN."""

    input_shape: Shape
    output_shape: Shape
    method: Literal["max", "average"]
    kernel: Shape
    stride: Shape
    pad: Shape

    def extents(self, axis: int) -> list[int]:
        """The averaging length of each window on one axis: with padding, without overhang."""
        padded = self.input_shape[2 + axis] + 2 * self.pad[axis]
        starts = (i * self.stride[axis] for i in range(self.output_shape[2 + axis]))
        return [max(1, min(self.kernel[axis], padded - start)) for start in starts]


class Pooling(Operation[PoolingSpec], ABC):
    @abstractmethod
    def forward(self, x: ndarray, y: ndarray) -> None: ...

    @abstractmethod
    def backward(self, dy: ndarray, dx: ndarray) -> None: ...


@dataclass(frozen=True)
class LRNSpec(Spec["LRN"]):
    """y = x * (k + alpha * mean of x^2 over the window) ** -beta"""

    shape: Shape
    across_channels: bool
    size: int
    alpha: float
    beta: float
    k: float


class LRN(Operation[LRNSpec], ABC):
    @abstractmethod
    def forward(self, x: ndarray, y: ndarray) -> None: ...

    @abstractmethod
    def backward(self, x: ndarray, dy: ndarray, dx: ndarray) -> None: ...


@dataclass(frozen=True)
class BatchNormSpec(Spec["BatchNorm"]):
    """y = (x - mean) / sqrt(variance + eps) * gain + shift, for each channel."""

    shape: Shape
    eps: float
    batch_statistics: bool  # forward writes mean and variance, instead of reading them
    relu: bool = False  # applied in both directions


class BatchNorm(Operation[BatchNormSpec], ABC):
    """`dx` may be `dy`. `y` may be `x` if no backward follows."""

    # Whether forward takes an `addend` after `y`, to give max(0, the result + addend).
    can_add = False
    can_recompute = False

    @abstractmethod
    def forward(
        self,
        x: ndarray,
        mean: ndarray,
        variance: ndarray,
        gain: ndarray,
        shift: ndarray,
        y: ndarray,
    ) -> None: ...

    @abstractmethod
    def backward(self, x: ndarray, dy: ndarray, dx: ndarray) -> tuple[ndarray, ndarray]:
        """Returns the gradients of gain and shift. As in-place Scale and ReLU layers would, it
        leaves in `dy` the gradient of the normalised values.
        """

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


@dataclass(frozen=True)
class ReLUSpec(Spec["ReLU"]):
    negative_slope: float


class ReLU(Operation[ReLUSpec], ABC):
    """Takes any one layout, and works in place."""

    @abstractmethod
    def forward(self, x: ndarray, y: ndarray) -> None: ...

    @abstractmethod
    def backward(self, x: ndarray, dy: ndarray, dx: ndarray, copy: ndarray | None = None) -> None:
        """`copy` receives dx too."""


@dataclass(frozen=True)
class SumSpec(Spec["Sum"]):
    relu: bool = False


class Sum(Operation[SumSpec], ABC):
    """Takes any one layout, and works in place."""

    @abstractmethod
    def apply(self, a: ndarray, b: ndarray, out: ndarray) -> None: ...


@dataclass(frozen=True)
class DropoutSpec(Spec["Dropout"]):
    ratio: float

    @property
    def threshold(self) -> int:
        """An element is dropped when its 32-bit hash is below this."""
        return int(self.ratio * 2**32)


class Dropout(Operation[DropoutSpec], ABC):
    @abstractmethod
    def apply(self, x: ndarray, y: ndarray, key: int, first: int) -> None:
        """Forward or backward. A hash of (key, first + i) decides on element i, counted in
        channels-last order whatever the layout.
        """

    def choose(self, key: int, first: int) -> None:
        """Give new arguments to the calls of `apply` that a device has recorded."""


@dataclass(frozen=True)
class SoftmaxLossSpec(Spec["SoftmaxLoss"]):
    """Only a device has this operation. Elsewhere the layer's own array code runs."""

    shape: tuple[int, int, int]  # the counts before, along and after the class axis
    ignored: int | None
    divisor: int | None  # None: the number of labels that are not ignored
    complaint: Complaint  # about a label that is out of range


class SoftmaxLoss(Operation[SoftmaxLossSpec], ABC):
    probabilities: ndarray  # flat, from the last forward
    valid_labels: ndarray  # their count, likewise

    @abstractmethod
    def forward(self, scores: ndarray, labels: ndarray, loss: ndarray) -> None: ...

    @abstractmethod
    def backward(self, labels: ndarray, dloss: ndarray, dscores: ndarray) -> None: ...


@dataclass(frozen=True)
class TransformSpec(Spec["Transform"]):
    scale: float


class Transform(Operation[TransformSpec], ABC):
    @abstractmethod
    def apply(self, crops: ndarray, placement: ndarray, mean: ndarray, y: ndarray) -> None:
        """y = (crops - mean) * scale, mirrored where asked.

        `crops` is in C order. `placement` holds (row, column, mirror) for each image: where in
        `mean` the crop lies. A mean of shape (channels, 1, 1) applies to every position.
        """


UpdateRule = Literal["sgd", "nesterov", "adagrad", "rmsprop", "adadelta", "adam"]


@dataclass(frozen=True)
class UpdateSpec(Spec["Update"]):
    rule: UpdateRule
    l1: bool
    momentum: float
    square_decay: float  # of the running mean of squared gradients
    delta: float
    keep_step: bool = True  # false: the gradient may be left with any content


Run = tuple[int, int, float, float]  # a parameter's start, size, lr_mult and decay_mult
Table = tuple[ndarray, ndarray]  # for each piece of work: its start and stop, and its multipliers


class Update(Operation[UpdateSpec], ABC):
    @abstractmethod
    def apply(
        self,
        weights: ndarray,
        gradient: ndarray,
        history: Sequence[ndarray],
        scale: float,
        decay: float,
        rate: float,
    ) -> None:
        """Scale the gradient, add weight decay, and take one step, which replaces the gradient."""


class BucketUpdate(Update):
    """Updates many parameters in one call."""

    @abstractmethod
    def tabulate(self, runs: Sequence[Run]) -> Table: ...

    @abstractmethod
    def apply_table(
        self,
        table: Table,
        weights: ndarray,
        gradient: ndarray,
        history: Sequence[ndarray],
        scale: float,
        decay: float,
        rate: float,
        overflowed: ndarray | None = None,
        addend: ndarray | None = None,
    ) -> None:
        """As `apply`, for each run of the table, unless a loss scale's `overflowed` is set.

        An `addend` is a further part of the gradient.
        """

    def apply(
        self,
        weights: ndarray,
        gradient: ndarray,
        history: Sequence[ndarray],
        scale: float,
        decay: float,
        rate: float,
    ) -> None:
        if len(weights) not in self._whole:
            self._whole[len(weights)] = self.tabulate([(0, len(weights), 1, 1)])
        self.apply_table(self._whole[len(weights)], weights, gradient, history, scale, decay, rate)

    @cached_property
    def _whole(self) -> dict[int, Table]:
        """For one parameter, by its size."""
        return {}
