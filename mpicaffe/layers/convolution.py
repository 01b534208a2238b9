"""Convolution, its depthwise spellings, and Deconvolution."""

import dataclasses
import math
from collections.abc import Sequence

from mpicaffe.core.blob import Blob
from mpicaffe.engines import operations
from mpicaffe.engines.layout import Shape
from mpicaffe.engines.operations.convolution import ArrayConvolution
from mpicaffe.engines.operations.pointwise import ScalingSpec
from mpicaffe.errors import format_shape, require
from mpicaffe.layers.base import MANY, Blobs, Layer, Saves, register_layer
from mpicaffe.layers.gradients import if_learned, learn_bias
from mpicaffe.layers.window_options import convolution_spec


class _Filters(Layer):
    bottoms = tops = (1, MANY)
    reads = ("convolution_param",)
    op: operations.Convolution
    saves = Saves(bottoms=MANY, rereads=True)
    _last_read: operations.ConvolutionSpec | None = None

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        options = self.param.convolution_param
        require(len(bottom) == len(top), "needs one top for each bottom")
        require(options.num_output > 0, "num_output is missing")
        channels = bottom[0].around(options.axis)[1]
        require(
            options.group and channels % options.group == options.num_output % options.group == 0,
            f"group {options.group} must divide both the {channels} input channels "
            f"and num_output {options.num_output}",
        )
        self.add_parameter(*self._describe(bottom[0])[0].weight_shape, filler=options.weight_filler)
        if options.bias_term:
            self.add_parameter(options.num_output, filler=options.bias_filler)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        (spec, result), found = self._describe(bottom[0]), self.describe_bottoms(bottom)
        require(len({blob.shape for blob in bottom}) == 1, f"the bottoms differ: {found}")
        require(
            spec.weight_shape == self.blobs[0].shape and spec.input_shape[1] % spec.groups == 0,
            f"{found}, which does not fit weights of shape {format_shape(self.blobs[0].shape)}",
        )
        require(
            min(*spec.input_shape[1:], *spec.output_shape[1:]) > 0,
            f"{found}, which is too small for the {format_shape(spec.kernel)} kernel",
        )
        self.op = self.engine.prepare(spec)
        leading = bottom[0].shape[: bottom[0].axis(self.param.convolution_param.axis)]
        for blob in top:
            blob.reshape(*leading, *result[1:], layout=self.op.layout, dtype=self.op.format.dtype)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        for source, target in zip(bottom, top, strict=True):
            self.convolve(self.op, source, target)

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        for target, wanted, source in zip(top, propagate_down, bottom, strict=True):
            if source.count:  # a Filter layer may have left no samples
                self.differentiate(self.op, target, source, wanted)

    @property
    def is_capturable(self) -> bool:
        # The array code multiplies through CuPy, whose cuBLAS refuses to be recorded.
        return not isinstance(self.op, ArrayConvolution)

    @property
    def forward_flops(self) -> int:
        spec = self.op.spec
        return 2 * len(self.param.top) * math.prod((*spec.output_shape, *spec.weight_shape[1:]))

    def convolve(self, op: operations.Convolution, source: Blob, target: Blob) -> None:
        raise NotImplementedError

    def differentiate(
        self, op: operations.Convolution, target: Blob, source: Blob, wanted: bool
    ) -> None:
        raise NotImplementedError

    def _describe(self, source: Blob) -> tuple[operations.ConvolutionSpec, Shape]:
        """The operation, and the shape of the layer's result with one batch axis."""
        raise NotImplementedError

    def _read_options(self, source: Blob) -> operations.ConvolutionSpec:
        """That is slow, and a net whose images change in size reshapes in every pass."""
        last = self._last_read
        if last and not last.c_order_only and len(last.input_shape) == len(source.shape):
            return dataclasses.replace(last, input_shape=source.shape)
        self._last_read = convolution_spec(self.param.convolution_param, source)
        return self._last_read


@register_layer("Convolution")
class Convolution(_Filters):
    def convolve(self, op: operations.Convolution, source: Blob, target: Blob) -> None:
        x = source.values.read(*op.format).reshape(op.spec.input_shape)
        y = target.values.write(*op.format).reshape(op.spec.output_shape)
        if x.size:
            op.forward(x, self.parameter(0), self.parameter(1) if op.spec.bias else None, y)

    def differentiate(
        self, op: operations.Convolution, target: Blob, source: Blob, wanted: bool
    ) -> None:
        spec = op.spec
        dy = target.grads.read(*op.format).reshape(spec.output_shape)
        if spec.bias and self.param_propagate_down[1]:
            with self.parameter_gradient(1) as gradient:
                op.backward_bias(dy, gradient)
        x = source.values.read(*op.format).reshape(spec.input_shape)
        dx = source.grads.write(*op.format).reshape(spec.input_shape) if wanted else None
        with if_learned(self, 0) as dweights:
            op.backward(x, self.parameter(0), dy, dx, dweights)

    def _describe(self, source: Blob) -> tuple[operations.ConvolutionSpec, Shape]:
        spec = self._read_options(source)
        return spec, spec.output_shape


@register_layer("DepthwiseConvolution")
class DepthwiseConvolution(Convolution):
    """Unless they are given, `group` and `num_output` are the number of channels."""

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        options = self.param.convolution_param
        for field in ("group", "num_output"):
            if not options.HasField(field):
                setattr(options, field, bottom[0].around(options.axis)[1])
        super().setup(bottom, top)


@register_layer("ConvolutionDepthwise")
class ConvolutionDepthwise(DepthwiseConvolution):
    """The fork with this spelling reads neither `group` nor `num_output`."""

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        options = self.param.convolution_param
        for field in ("group", "num_output"):
            if getattr(options, field) != bottom[0].around(options.axis)[1]:
                self.report_ignored(options, [field], "each channel has one filter of its own")
                options.ClearField(field)  # type: ignore[arg-type]
        super().setup(bottom, top)


@register_layer("Deconvolution")
class Deconvolution(_Filters):
    """The convolution from its top to its bottom, run backward."""

    def convolve(self, op: operations.Convolution, source: Blob, target: Blob) -> None:
        x = source.values.read(*op.format).reshape(op.spec.output_shape)
        y = target.values.write(*op.format).reshape(op.spec.input_shape)
        if x.size:
            op.backward(y, self.parameter(0), x, y, None)
        if len(self.blobs) > 1:
            by_channel = self.engine.prepare(ScalingSpec(y.shape, op.layout, 1, 2))
            by_channel.shift(y, self.parameter(1), y)

    def differentiate(
        self, op: operations.Convolution, target: Blob, source: Blob, wanted: bool
    ) -> None:
        spec = op.spec
        dy = target.grads.read(*op.format).reshape(spec.input_shape)
        learn_bias(self, 1, dy, op.layout)
        with if_learned(self, 0) as dweights:
            if dweights is not None:
                x = source.values.read(*op.format).reshape(spec.output_shape)
                op.backward(dy, self.parameter(0), x, None, dweights)
        if wanted:
            dx = source.grads.write(*op.format).reshape(spec.output_shape)
            op.forward(dy, self.parameter(0), None, dx)

    def _describe(self, source: Blob) -> tuple[operations.ConvolutionSpec, Shape]:
        spec = self._read_options(source)
        images, channels, *sizes = spec.input_shape
        axes = zip(sizes, spec.kernel, spec.stride, spec.pad, spec.dilation, strict=True)
        result = (
            images,
            spec.outputs,
            *(s * (n - 1) + d * (k - 1) + 1 - 2 * p for n, k, s, p, d in axes),
        )
        spec = dataclasses.replace(spec, bias=False, transposed=True)
        return dataclasses.replace(spec, input_shape=result, outputs=channels), result
