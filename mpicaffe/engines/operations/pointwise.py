"""Activation functions, the arithmetic of two arrays, scaling, and the LSTM's cell."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy import ndarray

from mpicaffe.engines.base import Engine, Operation, Spec
from mpicaffe.engines.layout import Layout, Shape
from mpicaffe.engines.operations.elementwise import Sum, SumSpec

Function = Literal[
    "sigmoid", "tanh", "swish", "elu", "softplus", "abs", "clip", "relu6", "hard_swish"
]


def _sigmoid(xp: Any, x: ndarray) -> ndarray:
    return 0.5 * xp.tanh(0.5 * x) + 0.5  # tanh cannot overflow


@dataclass(frozen=True)
class ActivationSpec(Spec["Activation"]):
    function: Function
    constant: float = 1.0  # swish's beta, elu's alpha, clip's minimum, or relu6's negative slope
    limit: float = 0.0  # clip's maximum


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
            case "abs":
                xp.abs(x, out=y)
            case "clip":
                xp.clip(x, constant, self.spec.limit, out=y)
            case "relu6" if constant:
                xp.minimum(xp.maximum(x, x * constant), 6, out=y)
            case "relu6":
                xp.clip(x, 0, 6, out=y)
            case "hard_swish":
                y[...] = x * xp.clip(x / 6 + 0.5, 0, 1)

    def backward(self, known: ndarray, dy: ndarray, dx: ndarray) -> None:
        """`known` is y for sigmoid, tanh and relu6, and x for the others."""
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
            case "abs":
                slope = xp.sign(known)
            case "clip":
                slope = (known >= constant) & (known <= self.spec.limit)
            case "relu6":
                passes = (known > 0) & (known < 6)
                slope = xp.where(known > 0, passes, constant) if constant else passes
            case "hard_swish":
                slope = xp.where(known <= -3, 0, xp.where(known >= 3, 1, known / 3 + 0.5))
        xp.multiply(dy, slope, out=dx)


@dataclass(frozen=True)
class ArithmeticSpec(Spec["Arithmetic"]):
    pass


class Arithmetic(Operation[ArithmeticSpec]):
    """Takes any one layout, and works in place."""

    def multiply(self, a: ndarray, b: ndarray, out: ndarray) -> None:
        self.engine.xp.multiply(a, b, out=out)

    def multiply_by(self, factor: float, a: ndarray, out: ndarray) -> None:
        self.engine.xp.multiply(a, factor, out=out)

    def add(self, first: float, a: ndarray, second: float, b: ndarray, out: ndarray) -> None:
        """out = first * a + second * b"""
        self._sum.apply(a if first == 1 else first * a, b if second == 1 else second * b, out)

    @cached_property
    def _sum(self) -> Sum:
        return self.engine.prepare(SumSpec())


@dataclass(frozen=True)
class MaximumSpec(Spec["Maximum"]):
    shape: Shape
    inputs: int


class Maximum(Operation[MaximumSpec]):
    """Takes any one layout, and works in place on its first input."""

    def forward(self, inputs: Sequence[ndarray], y: ndarray, for_backward: bool) -> None:
        xp = self.engine.xp
        if for_backward:
            # Caffe gives a tie between the first two to the second, and others to the earlier.
            first = xp.stack([inputs[1], inputs[0], *inputs[2:]]).argmax(axis=0)
            self._winners = xp.where(first < 2, 1 - first, first)
        xp.maximum(inputs[0], inputs[1], out=y)
        for x in inputs[2:]:
            xp.maximum(y, x, out=y)

    def backward(self, index: int, dy: ndarray, dx: ndarray) -> None:
        """The gradient of one input."""
        self.engine.xp.multiply(dy, self._winners == index, out=dx)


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

    def axpy(self, x: ndarray, factors: ndarray, addend: ndarray, y: ndarray) -> None:
        """y = x * factors + addend, which is shaped like x and is not y."""
        self.forward(x, factors, None, y)
        self.engine.prepare(SumSpec()).apply(y, addend, y)

    def shift(self, x: ndarray, shifts: ndarray, y: ndarray) -> None:
        self.engine.xp.add(x, shifts.reshape(self._broadcast), out=y)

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

    def backward_shifts(self, dy: ndarray, dshifts: ndarray) -> None:
        self._sum(dy, dshifts)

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
ArithmeticSpec.register("reference", Arithmetic)
MaximumSpec.register("reference", Maximum)
ScalingSpec.register("reference", Scaling)
LSTMCellSpec.register("reference", LSTMCell)
