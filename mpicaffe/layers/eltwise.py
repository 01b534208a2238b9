"""Eltwise: the sum, product or maximum of several blobs."""

import functools
from collections.abc import Sequence

import numpy as np

from mpicaffe.engines import operations
from mpicaffe.engines.layout import Format
from mpicaffe.errors import require
from mpicaffe.formats.schema import EltwiseParameter
from mpicaffe.layers.base import MANY, Blobs, Layer, Saves, register_layer


@register_layer("Eltwise")
class Eltwise(Layer):
    bottoms = (2, MANY)
    tops = (1, 1)
    reads = ("eltwise_param",)
    works_in_place = True
    is_capturable = True

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        options = self.param.eltwise_param
        self._operation = options.operation
        require(len(options.coeff) in (0, len(bottom)), "give one coeff for each bottom, or none")
        if self._operation != EltwiseParameter.SUM:
            self.report_ignored(options, ["coeff"], "only SUM has coefficients")
        if not options.stable_prod_grad:
            self.report_ignored(options, ["stable_prod_grad"], "the stable form is always used")
        self._coefficients = list(options.coeff) or [1.0] * len(bottom)
        self.is_plain_sum = self._operation == EltwiseParameter.SUM and self._coefficients == [1, 1]
        self._sum = self.engine.prepare(operations.SumSpec())
        self.op = self._sum if self.is_plain_sum else None

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        require(
            len({blob.shape for blob in bottom}) == 1,
            f"the bottoms must have one shape, but {self.describe_bottoms(bottom)}",
        )
        self._format = bottom[0].format if self.is_plain_sum else Format(bottom[0].layout)
        top[0].reshape_like(bottom[0])

    @property
    def saves(self) -> Saves:
        return Saves(bottoms=MANY) if self._operation == EltwiseParameter.PROD else Saves()

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        xp, inputs = self.xp, [blob.values.read(*self._format) for blob in bottom]
        if self._operation == EltwiseParameter.SUM:
            pairs = zip(self._coefficients, inputs, strict=True)
            inputs = [x if factor == 1 else factor * x for factor, x in pairs]
            combine = self._sum.apply
        elif self._operation == EltwiseParameter.PROD:
            combine, self._inputs = xp.multiply, inputs
        else:
            combine = xp.maximum
            if self.needs_backward:
                # Caffe gives a tie between the first two to the second, and others to the earlier.
                first = xp.stack([inputs[1], inputs[0], *inputs[2:]]).argmax(axis=0)
                self._winners = xp.where(first < 2, 1 - first, first)
        y = top[0].values.write(*self._format)
        combine(inputs[0], inputs[1], out=y)
        for x in inputs[2:]:
            combine(y, x, out=y)

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        dy = top[0].grads.read(*self._format)
        for index in reversed(range(len(bottom))):  # in place, the first overwrites dy
            if propagate_down[index]:
                dx = bottom[index].grads.write(*self._format)
                if self.is_plain_sum:
                    self.engine.convert(dy, dx)
                else:
                    self.xp.multiply(dy, self._slope(index), out=dx)

    def _slope(self, index: int) -> np.ndarray | float:
        if self._operation == EltwiseParameter.SUM:
            return self._coefficients[index]
        if self._operation == EltwiseParameter.MAX:
            return self._winners == index
        return functools.reduce(self.xp.multiply, self._inputs[:index] + self._inputs[index + 1 :])
