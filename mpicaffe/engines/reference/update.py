"""Caffe's six update rules."""

from collections.abc import Sequence
from typing import Any

from numpy import ndarray

from mpicaffe.engines import operations
from mpicaffe.engines.operations import UpdateSpec


class Update(operations.Update):
    def apply(
        self,
        weights: ndarray,
        gradient: ndarray,
        history: Sequence[ndarray],
        scale: float,
        decay: float,
        rate: float,
    ) -> None:
        regularize(self.engine.xp, weights, gradient, scale, decay, self.spec.l1)
        gradient[...] = step(self.spec, gradient, history, rate)
        weights -= gradient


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
        case "adam":
            _blend(first, gradient, spec.momentum)
            _blend(second, gradient**2, spec.square_decay)
            return rate * first / (second**0.5 + spec.delta)


def _blend(average: ndarray, value: ndarray, decay: float) -> None:
    average[...] = decay * average + (1 - decay) * value
