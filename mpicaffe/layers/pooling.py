"""Pooling."""

from collections.abc import Sequence

from mpicaffe.engines import operations
from mpicaffe.errors import format_shape, require
from mpicaffe.formats.schema import PoolingParameter
from mpicaffe.layers.base import Blobs, Layer, register_layer
from mpicaffe.layers.window_options import per_axis


@register_layer("Pooling")
class Pooling(Layer):
    bottoms = tops = (1, 1)
    reads = ("pooling_param",)
    works_in_place = False
    op: operations.Pooling

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        options, shape = self.param.pooling_param, bottom[0].shape
        found = self.describe_bottoms(bottom)
        require(options.pool != PoolingParameter.STOCHASTIC, "STOCHASTIC pooling is not supported")
        require(len(shape) == 4, f"needs a bottom with four axes, but {found}")
        stride = per_axis(options, "stride", 2, default=1, least=1)
        pad = per_axis(options, "pad", 2, default=0, least=0)
        if options.global_pooling:
            kernel = shape[2:]
            sized = any(options.HasField(name) for name in ("kernel_size", "kernel_h", "kernel_w"))
            require(
                not sized and stride == (1, 1) and pad == (0, 0),
                "global_pooling takes no kernel size, stride or pad",
            )
        else:
            kernel = per_axis(options, "kernel_size", 2, default=None, least=1)
        require(pad[0] < kernel[0] and pad[1] < kernel[1], "pad must be smaller than the kernel")

        sizes = []
        for size, extent, step, margin in zip(shape[2:], kernel, stride, pad, strict=True):
            room = size + 2 * margin - extent
            count = 1 + (room // step if options.round_mode else -(-room // step))
            starts_in_padding = any(pad) and (count - 1) * step >= size + margin
            sizes.append(count - starts_in_padding)
        require(
            min(sizes) > 0, f"{found}, which is too small for the {format_shape(kernel)} kernel"
        )
        is_max = options.pool == PoolingParameter.MAX
        spec = operations.PoolingSpec(
            shape, (*shape[:2], *sizes), "max" if is_max else "average", kernel, stride, pad
        )
        self.op = self.engine.prepare(spec)
        top[0].reshape(*spec.output_shape, layout=self.op.layout)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        layout = self.op.layout
        self.op.forward(bottom[0].values.read(layout), top[0].values.write(layout))

    def backward_reads(self, bottom: Blobs, top: Blobs) -> Blobs:
        return []

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            layout = self.op.layout
            self.op.backward(top[0].grads.read(layout), bottom[0].grads.write(layout))
