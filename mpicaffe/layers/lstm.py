"""LSTM, and LSTMUnit, which is the nonlinear part of one of its steps."""

from collections.abc import Sequence

import numpy as np

from mpicaffe.engines.operations.pointwise import LSTMCellSpec
from mpicaffe.errors import require
from mpicaffe.layers.base import MANY, Blobs, Layer, Saves, register_layer
from mpicaffe.layers.labels import refuse_gradient
from mpicaffe.layers.recurrent import Arrays, Recurrent


@register_layer("LSTM")
class LSTM(Recurrent):
    states, gates = 2, 4
    saves = Saves(bottoms=MANY)
    is_capturable = True

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        super().setup(bottom, top)
        self._cell = self.engine.prepare(LSTMCellSpec(self.units))

    def step(self, t: int, sums: np.ndarray, cont: np.ndarray, states: Arrays) -> None:
        h, c = states
        self._cell.forward(sums, cont, c[t], c[t + 1], h[t + 1])

    def step_back(
        self, t: int, sums: np.ndarray, states: Arrays, dstates: Arrays, dsums: np.ndarray
    ) -> None:
        (_, c), (dh, dc) = states, dstates
        self._cell.backward(sums, c[t], c[t + 1], dh, dc, dsums)


@register_layer("LSTMUnit")
class LSTMUnit(Layer):
    """From the previous cell state, the gates' sums and cont to the cell and hidden states."""

    bottoms = (3, 3)
    tops = (2, 2)
    reads = ()
    saves = Saves(bottoms=1, tops=1)
    is_capturable = True

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        streams, units = (0, 0, *bottom[0].shape)[-2:]
        require(
            [blob.shape for blob in bottom]
            == [(1, streams, units), (1, streams, 4 * units), (1, streams)],
            f"needs bottoms of 1xNxD, 1xNx4D and 1xN, but {self.describe_bottoms(bottom)}",
        )
        self._cell = self.engine.prepare(LSTMCellSpec(units))
        for blob in top:
            blob.reshape(*bottom[0].shape)

    def allows_forced_backward(self, bottom_index: int) -> bool:
        return bottom_index != 2

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        before, sums, cont = (blob.values.read()[0] for blob in bottom)
        c, h = (blob.values.write()[0] for blob in top)
        self._gates = sums.copy()
        self._cell.forward(self._gates, cont[:, None], before, c, h)
        self._c = c

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        refuse_gradient(self, propagate_down, 2)
        dc, dsums = top[0].grads.read()[0].copy(), self.xp.empty_like(self._gates)
        before, dh = bottom[0].values.read()[0], top[1].grads.read()[0]
        self._cell.backward(self._gates, before, self._c, dh, dc, dsums)
        for blob, wanted, gradient in zip(bottom, propagate_down, (dc, dsums), strict=False):
            if wanted:
                blob.grads.write()[0] = gradient
