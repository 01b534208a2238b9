"""Softmax and its loss, in a few kernels that never make the host wait."""

import math

import numpy as np
from numpy import ndarray

from mpicaffe.engines import operations
from mpicaffe.engines.cuda.channels import sum_channels
from mpicaffe.engines.cuda.launcher import THREADS, blocks_for
from mpicaffe.engines.cuda.operation import OnDevice
from mpicaffe.engines.layout import Layout

_TEAM = 32  # threads for one prediction, if its scores are many and adjacent


class SoftmaxLoss(OnDevice, operations.SoftmaxLoss):
    layout = Layout.C_ORDER

    def setup(self) -> None:
        spec, zeros = self.spec, self.engine.zeros
        outer, classes, inner = spec.shape
        self._predictions = outer * inner
        self.probabilities = zeros(self._predictions * classes)
        self._terms, self._totals = zeros(2 * self._predictions), zeros(2)
        self.valid_labels = self._totals[1:].reshape(())
        self._fault = self.engine.faults.record(spec.template)
        weights = np.array(spec.class_weights, self.engine.dtype)
        self._mean_weight = weights.mean() if len(weights) else 1
        self._settings = (
            *(classes, inner, math.nan if spec.ignored is None else spec.ignored),
            *(spec.smoothing, self.engine.from_host(weights) if len(weights) else None),
        )
        team = _TEAM if inner == 1 and classes >= _TEAM else 1
        self._block = team, THREADS // team

    def forward(self, scores: ndarray, labels: ndarray, loss: ndarray) -> None:
        if not self._predictions:
            loss.fill(0)
            return
        grid = (blocks_for(self._predictions, self._block[1]),)
        arrays = scores, labels, self.probabilities, self._terms, self._fault
        self.kernels.launch(
            "softmax_loss", grid, self._block, self._predictions, *self._settings, *arrays
        )
        sum_channels(self.engine, self._terms, self._totals)
        self.kernels.once("finish_loss", self.spec.divisor or 0, self._totals, loss)

    def backward(self, labels: ndarray, dloss: ndarray, dscores: ndarray) -> None:
        settings = (*self._settings, self._mean_weight, self.spec.divisor or 0)
        arrays = self._totals, self.probabilities, labels, dloss, dscores
        self.kernels.each("softmax_loss_backward", dscores.size, *settings, *arrays)
