"""Layers that only multiply each channel by a number and add another, taken as one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mpicaffe.layers.base import Layer
from mpicaffe.layers.batch_norm import BatchNormBase
from mpicaffe.layers.scale import Scale


class _Term(NamedTuple):
    layer: Layer
    parameter: int | None  # its index; None: BatchNorm's stored statistics
    multiplies: bool

    @property
    def is_learned(self) -> bool:
        layer, index = self.layer, self.parameter
        return index is not None and layer.needs_backward and layer.param_propagate_down[index]


class ChannelMap:
    """y = factors * x + shifts, for a convolution's bias and the `others` after it: BatchNorm with
    stored statistics, Scale and Bias.
    """

    def __init__(self, convolution: Layer, others: Sequence[Layer]) -> None:
        self._terms = [_Term(convolution, 1, False)] if len(convolution.blobs) > 1 else []
        self._terms += [term for layer in others for term in _terms_of(layer)]
        self._parameters = [(convolution, 1)] if len(convolution.blobs) > 1 else []
        self._parameters += [(layer, i) for layer in others for i in range(len(layer.blobs))]
        self._channels, self._dtype = convolution.blobs[0].shape[0], convolution.engine.dtype
        self.learns = any(term.is_learned for term in self._terms)
        self.learns_factors = any(term.is_learned and term.multiplies for term in self._terms)
        self._made_from: list[bytes] = []

    def refresh(self) -> None:
        """The parameters are small enough to compare."""
        found = [layer.parameter(index).tobytes() for layer, index in self._parameters]
        if found == self._made_from:
            return
        factors, shifts = np.ones(self._channels), np.zeros(self._channels)
        self._steps = []  # each term, its operand, and the map before it
        for term in self._terms:
            layer, index, multiplies = term
            if index is not None:
                operand = layer.parameter(index).reshape(-1).astype(float)
            else:
                assert isinstance(layer, BatchNormBase)
                layer.recall()
                operand = 1 / np.sqrt(layer.variance.astype(float) + layer.eps)
                shifts = shifts - layer.mean
            self._steps.append((term, operand, factors, shifts))
            if multiplies:
                factors, shifts = factors * operand, shifts * operand
            else:
                shifts = shifts + operand
        self.factors, self.shifts = factors.astype(self._dtype), shifts.astype(self._dtype)
        self._made_from = found

    def learn(self, dfactors: np.ndarray, dshifts: np.ndarray) -> None:
        """Add to the parameters' gradients. `dfactors` counts only if it `learns_factors`."""
        for term, operand, factors, shifts in reversed(self._steps):
            if term.is_learned and term.parameter is not None:
                gradient = dfactors * factors + dshifts * shifts if term.multiplies else dshifts
                with term.layer.parameter_gradient(term.parameter) as total:
                    total.reshape(-1)[...] = gradient
            if term.multiplies:
                dfactors, dshifts = dfactors * operand, dshifts * operand


def _terms_of(layer: Layer) -> list[_Term]:
    if isinstance(layer, BatchNormBase):
        affine = [_Term(layer, index, index == layer.affine[0]) for index in layer.affine]
        return [_Term(layer, None, True), *affine]
    return [_Term(layer, i, i == 0 and type(layer) is Scale) for i in range(len(layer.blobs))]
