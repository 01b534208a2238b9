"""Layers that apply one fixed function to every element."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from mpicaffe.engines.layout import Format
from mpicaffe.engines.operations import pointwise
from mpicaffe.errors import require
from mpicaffe.formats.schema import ExpParameter, LogParameter
from mpicaffe.layers.base import Blobs, Layer, Saves, register_layer


class Neuron(Layer):
    """Keeps its bottom's layout, and works in place."""

    bottoms = tops = (1, 1)
    reads: ClassVar[tuple[str, ...]] = ()
    works_in_place = True
    is_capturable = True
    slope_from: Literal["input", "output", "nothing"] = "input"

    def apply(self, x: np.ndarray, y: np.ndarray) -> None:
        """`y` may be `x`."""
        raise NotImplementedError

    def slope(self, known: np.ndarray) -> np.ndarray | float:
        """The derivative, given the array that `slope_from` names."""
        raise NotImplementedError

    def differentiate(self, dy: np.ndarray, dx: np.ndarray) -> None:
        self.xp.multiply(dy, self.slope(self.known), out=dx)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        given = bottom[0].format
        self._format = form = self.op.format_for(given) if self.op else Format(given.layout)
        top[0].reshape(*bottom[0].shape, layout=form.layout, dtype=form.dtype)

    @property
    def saves(self) -> Saves:
        return Saves(bottoms=self.slope_from == "input", tops=self.slope_from == "output")

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        x = self._plain(bottom[0].values.read(*self._format))
        y = self._plain(top[0].values.write(*self._format))
        self.known = y if self.slope_from == "output" else x
        self.apply(x, y)

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            dy = self._plain(top[0].grads.read(*self._format))
            self.differentiate(dy, self._plain(bottom[0].grads.write(*self._format)))

    def _plain(self, array: np.ndarray) -> np.ndarray:
        # NumPy turns what it computes from an array without axes into a read-only scalar.
        return self._format.layout.as_stored(array) if array.ndim else array.reshape(1)


class Activation(Neuron):
    """One of the functions that the engines have."""

    function: pointwise.Function
    op: pointwise.Activation

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self.op = self.engine.prepare(pointwise.ActivationSpec(self.function, *self.constants()))

    def constants(self) -> tuple[float, ...]:
        """The spec's, from the layer's options."""
        return ()

    def apply(self, x: np.ndarray, y: np.ndarray) -> None:
        self.op.forward(x, y)

    def differentiate(self, dy: np.ndarray, dx: np.ndarray) -> None:
        self.op.backward(self.known, dy, dx)


@register_layer("Sigmoid")
class Sigmoid(Activation):
    reads = ("sigmoid_param",)
    function = "sigmoid"
    slope_from = "output"


@register_layer("TanH")
class TanH(Activation):
    reads = ("tanh_param",)
    function = "tanh"
    slope_from = "output"


@register_layer("Swish")
class Swish(Activation):
    reads = ("swish_param",)
    function = "swish"

    def constants(self) -> tuple[float, ...]:
        return (self.param.swish_param.beta,)


@register_layer("HardSwish", is_replaceable=True)
class HardSwish(Activation):
    function = "hard_swish"


@register_layer("ELU")
class ELU(Activation):
    reads = ("elu_param",)
    function = "elu"

    def constants(self) -> tuple[float, ...]:
        return (self.param.elu_param.alpha,)


@register_layer("BNLL")
class BNLL(Activation):
    function = "softplus"


@register_layer("AbsVal")
class AbsVal(Activation):
    function = "abs"


@register_layer("Clip")
class Clip(Activation):
    reads = ("clip_param",)
    function = "clip"

    def constants(self) -> tuple[float, ...]:
        options = self.param.clip_param
        require(options.HasField("min") and options.HasField("max"), "needs both min and max")
        require(options.min <= options.max, f"min {options.min:g} is above max {options.max:g}")
        return options.min, options.max


@register_layer("Threshold")
class Threshold(Neuron):
    reads = ("threshold_param",)
    slope_from = "nothing"

    def apply(self, x: np.ndarray, y: np.ndarray) -> None:
        y[...] = x > self.param.threshold_param.threshold

    def slope(self, known: np.ndarray) -> float:
        return 0.0


@register_layer("Exp")
class Exp(Neuron):
    """base ** (scale * x + shift)"""

    reads = ("exp_param",)
    slope_from = "output"

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        options = self.param.exp_param
        self._scale, self._shift = (
            value * _log_of_base(options) for value in (options.scale, options.shift)
        )

    def apply(self, x: np.ndarray, y: np.ndarray) -> None:
        self.xp.exp(_affine(self.xp, x, self._scale, self._shift, y), out=y)

    def slope(self, known: np.ndarray) -> np.ndarray:
        return known if self._scale == 1 else known * self._scale


@register_layer("Log")
class Log(Neuron):
    """The logarithm of scale * x + shift."""

    reads = ("log_param",)

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        require(self.param.log_param.base != 1, "a logarithm has no base 1")
        self._factor = 1 / _log_of_base(self.param.log_param)

    def apply(self, x: np.ndarray, y: np.ndarray) -> None:
        options = self.param.log_param
        self.xp.log(_affine(self.xp, x, options.scale, options.shift, y), out=y)
        if self._factor != 1:
            y *= self._factor

    def slope(self, known: np.ndarray) -> np.ndarray:
        options = self.param.log_param
        return options.scale * self._factor / _affine(self.xp, known, options.scale, options.shift)


@register_layer("Power")
class Power(Neuron):
    """(scale * x + shift) ** power"""

    reads = ("power_param",)

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        options = self.param.power_param
        if options.power in (0, 1) or options.scale == 0:
            self.slope_from = "nothing"

    def apply(self, x: np.ndarray, y: np.ndarray) -> None:
        options = self.param.power_param
        if _affine(self.xp, x, options.scale, options.shift, y) is not y:
            y[...] = x
        if options.power != 1:
            y **= options.power

    def slope(self, known: np.ndarray) -> np.ndarray | float:
        options = self.param.power_param
        if self.slope_from == "nothing":
            return options.power * options.scale
        slope = _affine(self.xp, known, options.scale, options.shift) ** (options.power - 1)
        slope *= options.power * options.scale
        return slope


def _log_of_base(options: ExpParameter | LogParameter) -> float:
    require(
        options.base == -1 or options.base > 0,
        f"base must be positive, or -1 for e, not {options.base:g}",
    )
    return 1.0 if options.base == -1 else math.log(options.base)


def _affine(
    xp: Any, x: np.ndarray, scale: float, shift: float, out: np.ndarray | None = None
) -> np.ndarray:
    """scale * x + shift, which is `x` itself where that changes nothing."""
    if scale != 1:
        x = out = xp.multiply(x, scale, out=out)
    return xp.add(x, shift, out=out) if shift else x
