"""Softmax."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mpicaffe.errors import require
from mpicaffe.layers.base import Blobs, Layer, Saves, register_layer


def softmax(xp: Any, scores: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """Along the middle one of three axes."""
    result = xp.subtract(scores, scores.max(axis=1, keepdims=True), out=out)
    xp.exp(result, out=result)
    result /= result.sum(axis=1, keepdims=True)
    return result


@register_layer("Softmax")
class Softmax(Layer):
    bottoms = tops = (1, 1)
    reads = ("softmax_param",)
    works_in_place = True
    saves = Saves(tops=1)
    is_capturable = True

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        self._shape = bottom[0].around(self.param.softmax_param.axis)
        require(self._shape[1], f"has no classes: {self.describe_bottoms(bottom)}")
        top[0].reshape(*bottom[0].shape)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        x = bottom[0].values.read().reshape(self._shape)
        self._y = softmax(self.xp, x, out=top[0].values.write().reshape(self._shape))

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            dy = top[0].grads.read().reshape(self._shape)
            dx = self._y * (dy - (dy * self._y).sum(axis=1, keepdims=True))
            bottom[0].grads.write()[...] = dx.reshape(bottom[0].shape)
