"""Convolution."""

import math
from collections.abc import Sequence
from contextlib import nullcontext

from mpicaffe.core.blob import Blob
from mpicaffe.engines import operations
from mpicaffe.errors import format_shape, require
from mpicaffe.layers.base import MANY, Blobs, Layer, register_layer
from mpicaffe.layers.window_options import per_axis


@register_layer("Convolution")
class Convolution(Layer):
    bottoms = tops = (1, MANY)
    reads = ("convolution_param",)
    works_in_place = False
    op: operations.Convolution

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        options = self.param.convolution_param
        require(len(bottom) == len(top), "needs one top for each bottom")
        require(options.num_output > 0, "num_output is missing")
        spec = self._describe(bottom[0])
        channels = spec.input_shape[1]
        require(
            options.group and channels % options.group == options.num_output % options.group == 0,
            f"group {options.group} must divide both the {channels} input channels "
            f"and num_output {options.num_output}",
        )
        self.add_parameter(*spec.weight_shape, filler=options.weight_filler)
        if options.bias_term:
            self.add_parameter(options.num_output, filler=options.bias_filler)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        spec, found = self._describe(bottom[0]), self.describe_bottoms(bottom)
        require(len({blob.shape for blob in bottom}) == 1, f"the bottoms differ: {found}")
        require(
            spec.weight_shape == self.blobs[0].shape and spec.input_shape[1] % spec.groups == 0,
            f"{found}, which does not fit weights of shape {format_shape(self.blobs[0].shape)}",
        )
        require(
            min(*spec.input_shape, *spec.output_shape) > 0,
            f"{found}, which is too small for the {format_shape(spec.kernel)} kernel",
        )
        self.op = self.engine.prepare(spec)
        leading = bottom[0].shape[: bottom[0].axis(self.param.convolution_param.axis)]
        for blob in top:
            blob.reshape(*leading, *spec.output_shape[1:], layout=self.op.layout)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        for source, target in zip(bottom, top, strict=True):
            self.convolve(self.op, source, target)

    def convolve(self, op: operations.Convolution, source: Blob, target: Blob) -> None:
        x = source.values.read(op.layout).reshape(op.spec.input_shape)
        y = target.values.write(op.layout).reshape(op.spec.output_shape)
        op.forward(x, self.parameter(0), self.parameter(1) if op.spec.bias else None, y)

    def backward_reads(self, bottom: Blobs, top: Blobs) -> Blobs:
        return bottom

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        op, spec = self.op, self.op.spec
        for target, wanted, source in zip(top, propagate_down, bottom, strict=True):
            dy = target.grads.read(op.layout).reshape(spec.output_shape)
            if spec.bias and self.param_propagate_down[1]:
                with self.parameter_gradient(1) as gradient:
                    op.backward_bias(dy, gradient)
            x = source.values.read(op.layout).reshape(spec.input_shape)
            dx = source.grads.write(op.layout).reshape(spec.input_shape) if wanted else None
            learns = self.param_propagate_down[0]
            with self.parameter_gradient(0) if learns else nullcontext() as dweights:
                op.backward(x, self.parameter(0), dy, dx, dweights)

    @property
    def forward_flops(self) -> int:
        spec = self.op.spec
        return 2 * len(self.param.top) * math.prod((*spec.output_shape, *spec.weight_shape[1:]))

    def _describe(self, source: Blob) -> operations.ConvolutionSpec:
        options = self.param.convolution_param
        axis = source.axis(options.axis)
        spatial = len(source.shape) - axis - 1
        return operations.ConvolutionSpec(
            input_shape=(math.prod(source.shape[:axis]), *source.shape[axis:]),
            outputs=options.num_output,
            groups=options.group,
            kernel=per_axis(options, "kernel_size", spatial, default=None, least=1),
            stride=per_axis(options, "stride", spatial, default=1, least=1),
            pad=per_axis(options, "pad", spatial, default=0, least=0),
            dilation=per_axis(options, "dilation", spatial, default=1, least=1),
            bias=options.bias_term,
            c_order_only=axis != 1,
        )
