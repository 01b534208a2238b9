"""Activation functions, scaling, and the LSTM's cell."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy import ndarray

from mpicaffe.engines.base import Engine, Operation, Spec
from mpicaffe.engines.layout import Layout, Shape

Function = Literal["sigmoid", "tanh", "swish", "elu", "softplus"]


def _sigmoid(xp: Any, x: ndarray) -> ndarray:
    return 0.5 * xp.tanh(0.5 * x) + 0.5  # tanh cannot overflow


@dataclass(frozen=True)
class ActivationSpec(Spec["Activation"]):
    function: Function
    constant: float = 1.0  # swish's beta, or elu's alpha


class Activation(Operation[ActivationSpec]):
    """Takes any one layout, and works in place."""

    def forward(self, x: ndarray, y: ndarray) -> None:
        xp, constant = self.engine.xp, self.spec.constant
        match self.spec.function:
            case "sigmoid":
                y[...] = _sigmoid(xp, x)
            case "tanh":
                xp.tanh(x, out=y)
            case "swish":
                y[...] = x * _sigmoid(xp, constant * x)
            case "elu":
                y[...] = xp.maximum(x, 0) + constant * xp.expm1(xp.minimum(x, 0))
            case "softplus":
                y[...] = xp.maximum(x, 0) + xp.log1p(xp.exp(-abs(x)))

    def backward(self, known: ndarray, dy: ndarray, dx: ndarray) -> None:
        """`known` is y for sigmoid and tanh, and x for the others."""
        xp, constant = self.engine.xp, self.spec.constant
        match self.spec.function:
            case "sigmoid":
                slope = known * (1 - known)
            case "tanh":
                slope = 1 - known * known
            case "swish":
                gate = _sigmoid(xp, constant * known)
                slope = gate * (1 + constant * known * (1 - gate))
            case "elu":
                slope = xp.where(known > 0, 1, constant * xp.exp(xp.minimum(known, 0)))
            case "softplus":
                slope = _sigmoid(xp, known)
        xp.multiply(dy, slope, out=dx)


@dataclass(frozen=True)
class ScalingSpec(Spec["Scaling"]):
    """y = x * factors + shifts, which both span the axes from `start` to `stop`."""

    shape: Shape
    layout: Layout  # which the operation must take
    start: int
    stop: int
    negatives_only: bool = False  # positive values have the factor 1


class Scaling(Operation[ScalingSpec]):
    """Works in place. Factors, shifts and their gradients are in C order."""

    def __init__(self, spec: ScalingSpec, engine: Engine) -> None:
        super().__init__(spec, engine)
        self.layout, axes = spec.layout, len(spec.shape)
        self._broadcast = spec.shape[spec.start : spec.stop] + (1,) * (axes - spec.stop)
        self._summed = (*range(spec.start), *range(spec.stop, axes))

    def forward(self, x: ndarray, factors: ndarray, shifts: ndarray | None, y: ndarray) -> None:
        self.engine.xp.multiply(x, self._factors(x, factors), out=y)
        if shifts is not None:
            y += shifts.reshape(self._broadcast)

    def backward(
        self,
        x: ndarray,
        factors: ndarray,
        dy: ndarray,
        dx: ndarray | None,
        dfactors: ndarray | None,
        dshifts: ndarray | None = None,
    ) -> None:
        xp = self.engine.xp
        if dshifts is not None:
            self._sum(dy, dshifts)
        if dfactors is not None:
            self._sum(dy * (xp.minimum(x, 0) if self.spec.negatives_only else x), dfactors)
        if dx is not None:
            xp.multiply(dy, self._factors(x, factors), out=dx)

    def _factors(self, x: ndarray, factors: ndarray) -> ndarray:
        factors = factors.reshape(self._broadcast)
        return self.engine.xp.where(x > 0, 1, factors) if self.spec.negatives_only else factors

    def _sum(self, terms: ndarray, out: ndarray) -> None:
        # Along a strided axis NumPy adds one value at a time, which float32 cannot afford.
        out[...] = terms.sum(axis=self._summed, dtype=np.float64).reshape(out.shape)


@dataclass(frozen=True)
class LSTMCellSpec(Spec["LSTMCell"]):
    units: int


class LSTMCell(Operation[LSTMCellSpec]):
    """One time step, on streams x units. The gates are input, forget, output and candidate."""

    def forward(
        self, gates: ndarray, cont: ndarray, before: ndarray, c: ndarray, h: ndarray
    ) -> None:
        """`gates` comes in as sums, and leaves as the gates' values. `cont` is streams x 1."""
        xp, (i, f, o, g) = self.engine.xp, self._split(gates)
        sigmoids = gates[:, : 3 * self.spec.units]
        sigmoids[...] = _sigmoid(xp, sigmoids)
        xp.tanh(g, out=g)
        f *= cont
        c[...] = f * before + i * g
        xp.multiply(o, xp.tanh(c), out=h)

    def backward(
        self, gates: ndarray, before: ndarray, c: ndarray, dh: ndarray, dc: ndarray, dsums: ndarray
    ) -> None:
        """`dc` becomes the gradient of `before`."""
        (i, f, o, g), (di, df, do, dg) = self._split(gates), self._split(dsums)
        squashed = self.engine.xp.tanh(c)
        dc += dh * o * (1 - squashed * squashed)
        di[...] = dc * g * i * (1 - i)
        df[...] = dc * before * f * (1 - f)
        do[...] = dh * squashed * o * (1 - o)
        dg[...] = dc * i * (1 - g * g)
        dc *= f

    def _split(self, array: ndarray) -> list[ndarray]:
        units = self.spec.units
        return [array[:, gate * units : (gate + 1) * units] for gate in range(4)]


ActivationSpec.register("reference", Activation)
ScalingSpec.register("reference", Scaling)
LSTMCellSpec.register("reference", LSTMCell)
