"""Softmax."""

from dataclasses import dataclass
from typing import Any

from numpy import ndarray

from mpicaffe.engines.base import Operation, Spec
from mpicaffe.engines.layout import Layout, Shape


def softmax(xp: Any, scores: ndarray, out: ndarray | None = None, axis: int = 1) -> ndarray:
    result = xp.subtract(scores, scores.max(axis=axis, keepdims=True), out=out)
    xp.exp(result, out=result)
    result /= result.sum(axis=axis, keepdims=True)
    return result


@dataclass(frozen=True)
class SoftmaxSpec(Spec["Softmax"]):
    shape: Shape
    axis: int
    layout: Layout  # the scores', which the operation may adopt


class Softmax(Operation[SoftmaxSpec]):
    """Works in place."""

    def forward(self, x: ndarray, y: ndarray) -> None:
        softmax(self.engine.xp, x, y, self.spec.axis)

    def backward(self, y: ndarray, dy: ndarray, dx: ndarray) -> None:
        dx[...] = y * (dy - (dy * y).sum(axis=self.spec.axis, keepdims=True))


SoftmaxSpec.register("reference", Softmax)
