"""Scale and Bias: multiply by, or add, a learned blob or a second bottom."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from mpicaffe.engines.layout import Shape
from mpicaffe.engines.operations import pointwise
from mpicaffe.errors import format_shape, require
from mpicaffe.formats.schema import BiasParameter, FillerParameter, ScaleParameter
from mpicaffe.layers.base import MANY, Blobs, Layer, Saves, register_layer
from mpicaffe.layers.gradients import if_learned


class _Broadcast(Layer):
    """Its operand spans some axes of the first bottom, and repeats along the others."""

    bottoms = (1, 2)
    tops = (1, 1)
    works_in_place = True
    is_capturable = True
    op: pointwise.Scaling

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
        shape = (*bottom, *self.blobs)[1].shape
        start = bottom[0].axis(self._axis) if shape else 0
        stop = start + len(shape)
        for blob in (*bottom[1:], *self.blobs):
            require(
                bottom[0].shape[start:stop] == blob.shape,
                f"a scale or bias of shape {format_shape(blob.shape)} does not fit "
                f"from axis {start}: {self.describe_bottoms(bottom)}",
            )
        spec = pointwise.ScalingSpec(bottom[0].shape, bottom[0].layout, start, stop)
        self.op = self.engine.prepare(spec)
        self._format = form = self.op.format_for(bottom[0].format)
        top[0].reshape(*spec.shape, layout=form.layout, dtype=form.dtype)

    def operand(self, bottom: Blobs) -> np.ndarray:
        return bottom[1].values.read() if len(bottom) == 2 else self.parameter(0)

    def operand_gradient(
        self, propagate_down: Sequence[bool], bottom: Blobs
    ) -> AbstractContextManager[np.ndarray | None]:
        if len(bottom) == 1:
            return if_learned(self, 0)
        return nullcontext(bottom[1].grads.write() if propagate_down[1] else None)


@register_layer("Scale")
class Scale(_Broadcast):
    reads = ("scale_param",)
    saves = Saves(bottoms=MANY)

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        options = self.param.scale_param
        shape = self.add_operand(bottom, options, default=1)
        if options.bias_term:
            self.add_parameter(*shape, filler=options.bias_filler)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        self._x = x = bottom[0].values.read(*self._format)
        bias = self.parameter(-1) if self.param.scale_param.bias_term else None
        self.op.forward(x, self.operand(bottom), bias, top[0].values.write(*self._format))

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        dy = top[0].grads.read(*self._format)
        dx = bottom[0].grads.write(*self._format) if propagate_down[0] else None
        with (
            self.operand_gradient(propagate_down, bottom) as dscale,
            if_learned(self, 2 - len(bottom)) as dbias,
        ):
            self.op.backward(self._x, self.operand(bottom), dy, dx, dscale, dbias)


@register_layer("Bias")
class Bias(_Broadcast):
    reads = ("bias_param",)
    saves = Saves()

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self.add_operand(bottom, self.param.bias_param, default=0)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        x = bottom[0].values.read(*self._format)
        self.op.shift(x, self.operand(bottom), top[0].values.write(*self._format))

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        dy = top[0].grads.read(*self._format)
        with self.operand_gradient(propagate_down, bottom) as dbias:
            if dbias is not None:
                self.op.backward_shifts(dy, dbias)
        if propagate_down[0] and bottom[0] is not top[0]:
            bottom[0].grads.copy_from(top[0].grads, *self._format)
