"""InnerProduct."""

import math
from collections.abc import Sequence

import numpy as np

from mpicaffe.errors import require
from mpicaffe.layers.base import Blobs, Layer, Saves, register_layer
from mpicaffe.layers.gradients import learn_bias


@register_layer("InnerProduct")
class InnerProduct(Layer):
    bottoms = tops = (1, 1)
    reads = ("inner_product_param",)
    saves = Saves(bottoms=1)
    is_capturable = True

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        options = self.param.inner_product_param
        require(options.num_output > 0, "num_output is missing")
        self._outputs = options.num_output
        self._inputs = math.prod(bottom[0].shape[bottom[0].axis(options.axis) :])
        shape = (self._outputs, self._inputs)
        self.add_parameter(*shape[:: -1 if options.transpose else 1], filler=options.weight_filler)
        if options.bias_term:
            self.add_parameter(self._outputs, filler=options.bias_filler)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        axis = bottom[0].axis(self.param.inner_product_param.axis)
        require(
            self._inputs and math.prod(bottom[0].shape[axis:]) == self._inputs,
            f"{self.describe_bottoms(bottom)}, but the weights are for {self._inputs} inputs",
        )
        self._rows = bottom[0].count // self._inputs
        top[0].reshape(*bottom[0].shape[:axis], self._outputs)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        if not self._rows:  # a Filter layer may have left no samples
            return
        y = top[0].values.write().reshape(-1, self._outputs)
        x = bottom[0].values.read().reshape(len(y), -1)
        bias = self.parameter(1) if len(self.blobs) > 1 else None
        self.engine.matmul(x, self._weights().T, y, bias)

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if not self._rows:
            return
        dy = top[0].grads.read().reshape(-1, self._outputs)
        if self.param_propagate_down[0]:
            x = bottom[0].values.read().reshape(len(dy), -1)
            left, right = (x, dy) if self.param.inner_product_param.transpose else (dy, x)
            with self.parameter_gradient(0) as gradient:
                self.engine.matmul(left.T, right, gradient)
        learn_bias(self, 1, dy)
        if propagate_down[0]:
            self.engine.matmul(dy, self._weights(), bottom[0].grads.write().reshape(len(dy), -1))

    @property
    def forward_flops(self) -> int:
        return 2 * self._rows * self.blobs[0].count

    @property
    def implementation(self) -> str:
        return "matrix product"

    def _weights(self) -> np.ndarray:
        """outputs x inputs"""
        weights = self.parameter(0)
        return weights.T if self.param.inner_product_param.transpose else weights
