"""Activation functions, the arithmetic of two arrays, and the LSTM's cell."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import get_args

import numpy as np
from numpy import ndarray

from mpicaffe.engines.cuda.elementwise import Elementwise
from mpicaffe.engines.cuda.launcher import vector_width
from mpicaffe.engines.cuda.operation import OnDevice
from mpicaffe.engines.layout import Layout
from mpicaffe.engines.operations import pointwise


class Activation(Elementwise, pointwise.Activation):
    def setup(self) -> None:
        function = get_args(pointwise.Function).index(self.spec.function)
        self._settings = function, self.spec.constant, self.spec.limit

    def forward(self, x: ndarray, y: ndarray) -> None:
        self.each("activate", self._settings, [x], y)

    def backward(self, known: ndarray, dy: ndarray, dx: ndarray) -> None:
        self.each("activate_backward", self._settings, [known, dy], dx)


class Arithmetic(Elementwise, pointwise.Arithmetic):
    def multiply(self, a: ndarray, b: ndarray, out: ndarray) -> None:
        self.each("multiply", (), [a, b], out)

    def multiply_by(self, factor: float, a: ndarray, out: ndarray) -> None:
        self.each("multiply_by", (factor,), [a], out)

    def add(self, first: float, a: ndarray, second: float, b: ndarray, out: ndarray) -> None:
        self.each("add_weighted", (first, second), [a, b], out)


class Maximum(OnDevice, pointwise.Maximum):
    @staticmethod
    def fits(spec: pointwise.MaximumSpec, engine: object) -> bool:
        return spec.inputs <= 256  # a byte names the winner

    def forward(self, inputs: Sequence[ndarray], y: ndarray, for_backward: bool) -> None:
        winners, width = self._winners if for_backward else None, vector_width(y.size, *inputs, y)
        for index, x in enumerate(inputs[1:], 1):
            best = inputs[0] if index == 1 else y
            self.kernels.each("maximum", y.size, index, best, x, y, winners, width=width)

    def backward(self, index: int, dy: ndarray, dx: ndarray) -> None:
        width = vector_width(dy.size, dy, dx)
        self.kernels.each("maximum_backward", dy.size, index, dy, dx, self._winners, width=width)

    @cached_property
    def _winners(self) -> ndarray:
        return self.engine.zeros(math.prod(self.spec.shape), np.uint8)


class LSTMCell(OnDevice, pointwise.LSTMCell):
    layout = Layout.C_ORDER

    def forward(
        self, gates: ndarray, cont: ndarray, before: ndarray, c: ndarray, h: ndarray
    ) -> None:
        self.kernels.each("lstm_step", c.size, self.spec.units, cont, before, gates, c, h)

    def backward(
        self, gates: ndarray, before: ndarray, c: ndarray, dh: ndarray, dc: ndarray, dsums: ndarray
    ) -> None:
        arrays = gates, before, c, dh, dc, dsums
        self.kernels.each("lstm_step_backward", c.size, self.spec.units, *arrays)
