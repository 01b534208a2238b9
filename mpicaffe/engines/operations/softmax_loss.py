"""The softmax and its loss in one step."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from numpy import ndarray

from mpicaffe.engines.base import ErrorTemplate, Operation, Spec


@dataclass(frozen=True)
class SoftmaxLossSpec(Spec["SoftmaxLoss"]):
    """Only a device has this operation. Elsewhere the layer's own array code runs."""

    shape: tuple[int, int, int]  # the counts before, along and after the class axis
    ignored: int | None
    divisor: int | None  # None: `valid_labels`
    template: ErrorTemplate  # about a label that is out of range
    smoothing: float = 0
    class_weights: tuple[float, ...] = ()


class SoftmaxLoss(Operation[SoftmaxLossSpec], ABC):
    probabilities: ndarray  # flat, from the last forward
    valid_labels: ndarray  # the count of those that are not ignored, or the sum of their weights

    @abstractmethod
    def forward(self, scores: ndarray, labels: ndarray, loss: ndarray) -> None: ...

    @abstractmethod
    def backward(self, labels: ndarray, dloss: ndarray, dscores: ndarray) -> None: ...
