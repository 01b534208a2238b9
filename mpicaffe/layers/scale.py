"""Scale and Bias: multiply by, or add, a learned blob or a second bottom."""

from collections.abc import Sequence

import numpy as np

from mpicaffe.engines.layout import Shape
from mpicaffe.errors import format_shape, require
from mpicaffe.formats.schema import BiasParameter, FillerParameter, ScaleParameter
from mpicaffe.layers.arrays import long_sum
from mpicaffe.layers.base import Blobs, Layer, register_layer


class _Broadcast(Layer):
    """Its operand spans some axes of the first bottom, and repeats along the others."""

    bottoms = (1, 2)
    tops = (1, 1)

    def add_operand(
        self, bottom: Blobs, options: ScaleParameter | BiasParameter, default: float
    ) -> Shape:
        self._axis = options.axis
        if len(bottom) == 2:
            reason = f"the second bottom is the {self.param.type.lower()}"
            self.report_ignored(options, ["num_axes", "filler"], reason)
            return bottom[1].shape
        start = bottom[0].axis(options.axis) if options.num_axes else 0
        stop = len(bottom[0].shape) if options.num_axes == -1 else start + options.num_axes
        require(
            start <= stop <= len(bottom[0].shape),
            f"num_axes {options.num_axes} does not fit: {self.describe_bottoms(bottom)}",
        )
        filler = options.filler if options.HasField("filler") else FillerParameter(value=default)
        return self.add_parameter(*bottom[0].shape[start:stop], filler=filler).shape

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        shape, axes = (*bottom, *self.blobs)[1].shape, len(bottom[0].shape)
        start = bottom[0].axis(self._axis) if shape else 0
        stop = start + len(shape)
        for blob in (*bottom[1:], *self.blobs):
            require(
                bottom[0].shape[start:stop] == blob.shape,
                f"a scale or bias of shape {format_shape(blob.shape)} does not fit "
                f"from axis {start}: {self.describe_bottoms(bottom)}",
            )
        self._broadcast = shape + (1,) * (axes - stop)
        self._summed = (*range(start), *range(stop, axes))
        self._layout = bottom[0].layout
        top[0].reshape_like(bottom[0])

    def operand(self, bottom: Blobs) -> np.ndarray:
        values = bottom[1].values.read(bottom[1].layout) if len(bottom) == 2 else self.parameter(0)
        return values.reshape(self._broadcast)

    def operand_learns(self, propagate_down: Sequence[bool]) -> bool:
        return (*propagate_down, *self.param_propagate_down)[1]

    def send_to_operand(self, terms: np.ndarray, bottom: Blobs) -> None:
        if len(bottom) == 2:
            bottom[1].grads.write(bottom[1].layout)[...] = long_sum(terms, self._summed)
        else:
            self.send_to_parameter(terms, 0)

    def send_to_parameter(self, terms: np.ndarray, index: int) -> None:
        with self.parameter_gradient(index) as gradient:
            gradient[...] = long_sum(terms, self._summed)


@register_layer("Scale")
class Scale(_Broadcast):
    reads = ("scale_param",)

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        options = self.param.scale_param
        shape = self.add_operand(bottom, options, default=1)
        if options.bias_term:
            self.add_parameter(*shape, filler=options.bias_filler)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        x = bottom[0].values.read(self._layout)
        self._x = self.retain(x, copy=bottom[0] is top[0])
        y = self.xp.multiply(x, self.operand(bottom), out=top[0].values.write(self._layout))
        if self.param.scale_param.bias_term:
            y += self.parameter(-1).reshape(self._broadcast)

    def backward_reads(self, bottom: Blobs, top: Blobs) -> Blobs:
        return bottom[1:] if bottom[0] is top[0] else bottom

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        dy = top[0].grads.read(self._layout)
        if self.param.scale_param.bias_term and self.param_propagate_down[-1]:
            self.send_to_parameter(dy, -1)
        if self.operand_learns(propagate_down):
            self.send_to_operand(dy * self._x, bottom)
        if propagate_down[0]:
            self.xp.multiply(dy, self.operand(bottom), out=bottom[0].grads.write(self._layout))


@register_layer("Bias")
class Bias(_Broadcast):
    reads = ("bias_param",)

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self.add_operand(bottom, self.param.bias_param, default=0)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        x = bottom[0].values.read(self._layout)
        self.xp.add(x, self.operand(bottom), out=top[0].values.write(self._layout))

    def backward_reads(self, bottom: Blobs, top: Blobs) -> Blobs:
        return []

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        dy = top[0].grads.read(self._layout)
        if self.operand_learns(propagate_down):
            self.send_to_operand(dy, bottom)
        if propagate_down[0] and bottom[0] is not top[0]:
            bottom[0].grads.write(self._layout)[...] = dy
