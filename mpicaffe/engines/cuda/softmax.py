"""Softmax, in float32 or float64 whatever the precision."""

import math

from numpy import ndarray

from mpicaffe.engines.cuda.launcher import THREADS, blocks_for
from mpicaffe.engines.cuda.operation import OnDevice
from mpicaffe.engines.layout import Format
from mpicaffe.engines.operations import softmax

_LEAST_CLASSES = 4  # for each of the threads that share a prediction


class Softmax(OnDevice, softmax.Softmax):
    def setup(self) -> None:
        spec = self.spec
        self.layout, self.format = spec.layout, Format(spec.layout)
        axes, classes = spec.layout.axes(len(spec.shape)), spec.shape[spec.axis]
        inner = math.prod(spec.shape[axis] for axis in axes[axes.index(spec.axis) + 1 :])
        self._sizes = math.prod(spec.shape) // classes, classes, inner
        team = 1  # where the classes lie apart, adjacent threads read adjacent predictions
        while inner == 1 and team < THREADS and 2 * team * _LEAST_CLASSES <= classes:
            team *= 2
        self._block = team, THREADS // team

    def forward(self, x: ndarray, y: ndarray) -> None:
        self._run("softmax", x, y)

    def backward(self, y: ndarray, dy: ndarray, dx: ndarray) -> None:
        self._run("softmax_backward", y, dy, dx)

    def _run(self, kernel: str, *arrays: ndarray) -> None:
        if blocks := blocks_for(self._sizes[0], self._block[1]):
            self.kernels.launch(kernel, (blocks,), self._block, *self._sizes, *arrays)
