"""Eltwise: the sum, product or maximum of several blobs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mpicaffe.engines import operations
from mpicaffe.engines.base import Operation
from mpicaffe.engines.layout import Format
from mpicaffe.engines.operations.pointwise import ArithmeticSpec, MaximumSpec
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
    op: Operation[Any]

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
        self._arithmetic = self.engine.prepare(ArithmeticSpec())
        self.op = self._sum if self.is_plain_sum else self._arithmetic

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        require(
            len({blob.shape for blob in bottom}) == 1,
            f"the bottoms must have one shape, but {self.describe_bottoms(bottom)}",
        )
        if self._operation == EltwiseParameter.MAX:
            self.op = self._maximum = self.engine.prepare(MaximumSpec(bottom[0].shape, len(bottom)))
        form = self.op.format_for(bottom[0].format)
        if not self.is_plain_sum and any(blob.format.dtype is None for blob in bottom):
            form = Format(form.layout)  # a mask or a regression's target keeps its precision
        self._format = form
        top[0].reshape(*bottom[0].shape, layout=form.layout, dtype=form.dtype)

    @property
    def saves(self) -> Saves:
        return Saves(bottoms=MANY) if self._operation == EltwiseParameter.PROD else Saves()

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        inputs = [blob.values.read(*self._format) for blob in bottom]
        y = top[0].values.write(*self._format)
        if self.is_plain_sum:
            self._sum.apply(inputs[0], inputs[1], y)
        elif self._operation == EltwiseParameter.SUM:
            total, weight = inputs[0], self._coefficients[0]
            for coefficient, x in zip(self._coefficients[1:], inputs[1:], strict=True):
                self._arithmetic.add(weight, total, coefficient, x, y)
                total, weight = y, 1
        elif self._operation == EltwiseParameter.PROD:
            self._inputs = inputs
            self._multiply(inputs, y)
        else:
            self._maximum.forward(inputs, y, self.needs_backward)

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        dy = top[0].grads.read(*self._format)
        for index in reversed(range(len(bottom))):  # in place, the first overwrites dy
            if not propagate_down[index]:
                continue
            dx = bottom[index].grads.write(*self._format)
            if self.is_plain_sum:
                self.engine.convert(dy, dx)
            elif self._operation == EltwiseParameter.SUM:
                self._arithmetic.multiply_by(self._coefficients[index], dy, dx)
            elif self._operation == EltwiseParameter.PROD:
                self._multiply([dy, *self._inputs[:index], *self._inputs[index + 1 :]], dx)
            else:
                self._maximum.backward(index, dy, dx)

    def _multiply(self, factors: list[np.ndarray], out: np.ndarray) -> None:
        self._arithmetic.multiply(factors[0], factors[1], out)
        for x in factors[2:]:
            self._arithmetic.multiply(out, x, out)
