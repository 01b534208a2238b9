"""MarginInnerProduct: class scores with a multiplicative margin on the labelled class's angle."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mpicaffe.errors import require
from mpicaffe.forks.sphereface.pass_count import PassCount
from mpicaffe.forks.sphereface.unit_weights import lengths, unit_weights
from mpicaffe.layers.base import Blobs, Saves
from mpicaffe.layers.gradients import if_learned
from mpicaffe.layers.labels import LabelledLayer, as_indices
from mpicaffe.layers.needs import Needs


class MarginInnerProduct(LabelledLayer):
    """Its second top is lambda, the weight of the plain score against 1 for that with a margin."""

    param: Any
    tops = (1, 2)
    reads = ("margin_inner_product_param",)
    saves = Saves(bottoms=1)

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self.options = options = self.param.margin_inner_product_param
        require(options.num_output > 0, "num_output is missing")
        for field in ("gamma", "iteration", "lambda_min"):
            require(getattr(options, field) >= 0, f"{field} must not be negative")
        self._inputs = math.prod(bottom[0].shape[bottom[0].axis(options.axis) :])
        self.add_parameter(options.num_output, self._inputs, filler=options.weight_filler)
        self._multiple = options.type + 1
        self._passes = PassCount(self.batch_cursor, options.iteration)

    def needs_of_ranks(self) -> Needs:
        return Needs.OWN_WEIGHTS

    def create_state(self) -> PassCount:
        return self._passes

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        samples = bottom[0].shape[: bottom[0].axis(self.options.axis)]
        self._rows = bottom[1].count
        require(
            math.prod(samples) == self._rows and bottom[0].count == self._rows * self._inputs > 0,
            f"needs {self._inputs} inputs for each label, but {self.describe_bottoms(bottom)}",
        )
        top[0].reshape(*samples, self.options.num_output)
        for blob in top[1:]:
            blob.reshape(1)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        options = self.options
        annealed = options.base * (1 + options.gamma * (self._passes.done + 1)) ** -options.power
        plain_weight = max(annealed, options.lambda_min)
        for blob in top[1:]:
            blob.values.write()[...] = plain_weight
        x = bottom[0].values.read().reshape(self._rows, -1)
        y = top[0].values.write().reshape(self._rows, -1)
        self._weights = unit_weights(self)
        self.engine.matmul(x, self._weights.T, y)
        if self._multiple == 1:
            return
        labels = bottom[1].values.read().reshape(-1)
        labels = as_indices(self, labels, options.num_output, "label", f'"{self.param.top[0]}"')
        self._picks, self._share = (self.xp.arange(self._rows), labels), 1 / (1 + plain_weight)
        scores, length = y[self._picks], lengths(self, x)
        cosine = scores / length
        psi, slope = self._psi(cosine)
        y[self._picks] = scores + self._share * (length * psi - scores)
        # The gradient of length * psi is a sum of the class's weights and x. The fork scales the
        # two factors to a norm of 1. That is not the true gradient, but its recipe is tuned to it.
        of_x = (psi - cosine * slope) / length
        norm = self.xp.maximum(self.xp.sqrt(slope * slope + of_x * of_x), 1e-30)
        self._factors = slope / norm, of_x / norm

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        x = bottom[0].values.read().reshape(self._rows, -1)
        dy = top[0].grads.read().reshape(self._rows, -1)
        bottom[1].grads.clear()
        with if_learned(self, 0) as gradient:
            if gradient is not None:  # as in the fork, that of a plain inner product
                self.engine.matmul(dy.T, x, gradient)
        if not propagate_down[0]:
            return
        dx = bottom[0].grads.write().reshape(x.shape)
        self.engine.matmul(dy, self._weights, dx)
        if self._multiple > 1:
            (of_weights, of_x), share = self._factors, self._share * dy[self._picks]
            dx += (share * (of_weights - 1))[:, None] * self._weights[self._picks[1]]
            dx += (share * of_x)[:, None] * x

    @property
    def forward_flops(self) -> int:
        return 2 * self._rows * self.blobs[0].count

    @property
    def implementation(self) -> str:
        return "matrix product"

    def _psi(self, cosine: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """cos(m * angle), folded so that it falls all the way to pi, and its slope in `cosine`."""
        m, dtype = self._multiple, cosine.dtype
        value, slope = cosine, self.xp.ones_like(cosine)
        folds = self.xp.zeros_like(cosine)
        before: Any = 1
        for order in range(1, m):  # Chebyshev's polynomials; `slope` is that of the second kind
            before, value = value, 2 * cosine * value - before
            slope = cosine * slope + before
            folds += (cosine < math.cos(order * math.pi / m)).astype(dtype)
        sign = 1 - 2 * (folds % 2)
        return sign * value - 2 * folds, sign * m * slope
