"""Scale: multiply by a learned blob or a second bottom, and optionally add a bias."""

from collections.abc import Sequence

import numpy as np

from mpicaffe.errors import format_shape, require
from mpicaffe.formats.schema import FillerParameter
from mpicaffe.layers.base import Blobs, Layer, register_layer


@register_layer("Scale")
class Scale(Layer):
    bottoms = (1, 2)
    tops = (1, 1)
    reads = ("scale_param",)

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        options = self.param.scale_param
        if len(bottom) == 2:
            self.report_ignored(options, ["num_axes", "filler"], "the second bottom is the scale")
            shape = bottom[1].shape
        else:
            start = bottom[0].axis(options.axis) if options.num_axes else 0
            stop = len(bottom[0].shape) if options.num_axes == -1 else start + options.num_axes
            require(
                start <= stop <= len(bottom[0].shape),
                f"num_axes {options.num_axes} does not fit: {self.describe_bottoms(bottom)}",
            )
            shape = bottom[0].shape[start:stop]
            filler = options.filler if options.HasField("filler") else FillerParameter(value=1)
            self.add_parameter(*shape, filler=filler)
        if options.bias_term:
            self.add_parameter(*shape, filler=options.bias_filler)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        shape, axes = (*bottom, *self.blobs)[1].shape, len(bottom[0].shape)
        start = bottom[0].axis(self.param.scale_param.axis) if shape else 0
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

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        x = bottom[0].values.read(self._layout)
        self._x = self.retain(x, copy=bottom[0] is top[0])
        y = self.xp.multiply(x, self._factor(bottom), out=top[0].values.write(self._layout))
        if self.param.scale_param.bias_term:
            y += self.parameter(-1).reshape(self._broadcast)

    def backward_reads(self, bottom: Blobs, top: Blobs) -> Blobs:
        return bottom

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        dy = top[0].grads.read(self._layout)
        if self.param.scale_param.bias_term and self.param_propagate_down[-1]:
            with self.parameter_gradient(-1) as gradient:
                gradient[...] = self._sum(dy)
        if len(bottom) == 2 and propagate_down[1]:
            bottom[1].grads.write()[...] = self._sum(dy * self._x)
        if len(bottom) == 1 and self.param_propagate_down[0]:
            with self.parameter_gradient(0) as gradient:
                gradient[...] = self._sum(dy * self._x)
        if propagate_down[0]:
            self.xp.multiply(dy, self._factor(bottom), out=bottom[0].grads.write(self._layout))

    def _factor(self, bottom: Blobs) -> np.ndarray:
        factor = bottom[1].values.read() if len(bottom) == 2 else self.parameter(0)
        return factor.reshape(self._broadcast)

    def _sum(self, array: np.ndarray) -> np.ndarray:
        # Along a strided axis NumPy adds one value at a time, which float32 cannot afford.
        return array.sum(axis=self._summed, dtype=np.float64)
