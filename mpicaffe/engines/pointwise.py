"""Hot operations that treat every element alike: activations, scaling, and the LSTM's cell."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal

from numpy import ndarray

from mpicaffe.engines.base import Operation, Spec
from mpicaffe.engines.layout import Layout, Shape

Function = Literal["sigmoid", "tanh", "swish", "elu", "softplus"]


@dataclass(frozen=True)
class ActivationSpec(Spec["Activation"]):
    function: Function
    constant: float = 1.0  # swish's beta, or elu's alpha


class Activation(Operation[ActivationSpec], ABC):
    """Takes any one layout, and works in place."""

    @abstractmethod
    def forward(self, x: ndarray, y: ndarray) -> None: ...

    @abstractmethod
    def backward(self, known: ndarray, dy: ndarray, dx: ndarray) -> None:
        """`known` is y for sigmoid and tanh, and x for the others."""


@dataclass(frozen=True)
class ScalingSpec(Spec["Scaling"]):
    """y = x * factors + shifts, which both span the axes from `start` to `stop`."""

    shape: Shape
    layout: Layout  # which the operation must take
    start: int
    stop: int
    negatives_only: bool = False  # positive values have the factor 1


class Scaling(Operation[ScalingSpec], ABC):
    """Works in place. Factors, shifts and their gradients are in C order."""

    @abstractmethod
    def forward(self, x: ndarray, factors: ndarray, shifts: ndarray | None, y: ndarray) -> None: ...

    @abstractmethod
    def backward(
        self,
        x: ndarray,
        factors: ndarray,
        dy: ndarray,
        dx: ndarray | None,
        dfactors: ndarray | None,
        dshifts: ndarray | None = None,
    ) -> None: ...


@dataclass(frozen=True)
class LSTMCellSpec(Spec["LSTMCell"]):
    units: int


class LSTMCell(Operation[LSTMCellSpec], ABC):
    """One time step, on streams x units. The gates are input, forget, output and candidate."""

    @abstractmethod
    def forward(
        self, gates: ndarray, cont: ndarray, before: ndarray, c: ndarray, h: ndarray
    ) -> None:
        """`gates` comes in as sums, and leaves as the gates' values. `cont` is streams x 1."""

    @abstractmethod
    def backward(
        self, gates: ndarray, before: ndarray, c: ndarray, dh: ndarray, dc: ndarray, dsums: ndarray
    ) -> None:
        """`dc` becomes the gradient of `before`."""
