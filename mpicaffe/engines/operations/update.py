"""The update rules, Caffe's six and AdamW, and the moving average of the weights."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from numpy import ndarray

from mpicaffe.engines.base import Operation, Spec

UpdateRule = Literal["sgd", "nesterov", "adagrad", "rmsprop", "adadelta", "adam", "adamw"]
Segment = tuple[int, int, float, float]  # a parameter's start, size, lr_mult and decay_mult
Table = tuple[ndarray, ndarray]  # for each piece of work: its start and stop, and its multipliers


@dataclass(frozen=True)
class UpdateSpec(Spec["Update"]):
    rule: UpdateRule
    l1: bool
    momentum: float
    square_decay: float  # of the running mean of squared gradients
    delta: float
    keep_step: bool = True  # false: the gradient may be left with any content


class Update(Operation[UpdateSpec]):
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
        xp, spec = self.engine.xp, self.spec
        is_decoupled = spec.rule == "adamw"
        regularize(xp, weights, gradient, scale, 0 if is_decoupled else decay, spec.l1)
        gradient[...] = step(spec, gradient, history, rate)
        if is_decoupled:
            regularize(xp, weights, gradient, 1, decay * rate, spec.l1)
        weights -= gradient


class BucketUpdate(Update, ABC):
    """Updates many parameters in one call."""

    @abstractmethod
    def tabulate(self, segments: Sequence[Segment]) -> Table: ...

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
        """As `apply`, for each segment of the table, unless a loss scale's `overflowed` is set.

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


@dataclass(frozen=True)
class AverageSpec(Spec["Average"]):
    decay: float


class Average(Operation[AverageSpec]):
    def apply(self, average: ndarray, values: ndarray) -> None:
        """In this form, the average of a value that stays the same is exactly that value."""
        average += (1 - self.spec.decay) * (values - average)


def regularize(
    xp: Any, weights: ndarray, gradient: ndarray, scale: float, decay: float, l1: bool
) -> None:
    gradient *= scale
    if decay:
        gradient += decay * (xp.sign(weights) if l1 else weights)


def step(spec: UpdateSpec, gradient: ndarray, history: Sequence[ndarray], rate: float) -> ndarray:
    """What to subtract from the weights. Advances the history."""
    first, second = history[0], history[-1]
    match spec.rule:
        case "sgd":
            first[...] = spec.momentum * first + rate * gradient
            return first
        case "nesterov":
            carried = spec.momentum * first
            first[...] = carried + rate * gradient
            return (1 + spec.momentum) * first - carried
        case "adagrad":
            first += gradient**2
            return rate * gradient / (first**0.5 + spec.delta)
        case "rmsprop":
            _blend(first, gradient**2, spec.square_decay)
            return rate * gradient / (first**0.5 + spec.delta)
        case "adadelta":
            _blend(first, gradient**2, spec.momentum)
            change = gradient * ((second + spec.delta) / (first + spec.delta)) ** 0.5
            _blend(second, change**2, spec.momentum)
            return rate * change
        case "adam" | "adamw":
            _blend(first, gradient, spec.momentum)
            _blend(second, gradient**2, spec.square_decay)
            return rate * first / (second**0.5 + spec.delta)


def _blend(average: ndarray, value: ndarray, decay: float) -> None:
    average[...] = decay * average + (1 - decay) * value


AverageSpec.register("reference", Average)
UpdateSpec.register("reference", Update)
