"""A layer, a filler and a solver of one's own.

mpirun -np 2 python -m mpicaffe train solver.prototxt --plugin plugin.py
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

import mpicaffe
from mpicaffe import Blob


@mpicaffe.register_layer("Offset")
class Offset(mpicaffe.Layer):
    """Adds one learned number to its input."""

    def setup(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        self.add_parameter(1).data[...] = float(self.param.python_param.param_str or 0)

    def reshape(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        top[0].reshape(*bottom[0].shape)

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        top[0].data[...] = bottom[0].data + self.blobs[0].data

    def backward(
        self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]
    ) -> None:
        if self.param_propagate_down[0]:
            self.blobs[0].diff += top[0].diff.sum()
        if propagate_down[0]:
            bottom[0].diff[...] = top[0].diff


@mpicaffe.register_filler("signs")
def signs(array: np.ndarray, options: Any, random: np.random.Generator) -> None:
    array[...] = options.value * random.choice([-1, 1], array.shape)


@mpicaffe.register_solver("Signum")
class Signum(mpicaffe.Solver):
    """Steps by the sign of the averaged gradient."""

    history_size = 1

    def compute_update(
        self, gradient: np.ndarray, history: Sequence[np.ndarray], rate: float
    ) -> np.ndarray:
        (average,) = history
        average += (1 - self.param.momentum) * (gradient - average)
        return rate * np.sign(average)
