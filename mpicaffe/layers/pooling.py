"""Pooling, and SPP: a pyramid of poolings."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from mpicaffe.engines import operations
from mpicaffe.engines.layout import Shape
from mpicaffe.engines.operations.elementwise import random_bits
from mpicaffe.errors import format_shape, require
from mpicaffe.formats import schema
from mpicaffe.formats.schema import PoolingParameter
from mpicaffe.layers import picking
from mpicaffe.layers.base import Blobs, Saves, register_layer
from mpicaffe.layers.shapes import Rearrangement
from mpicaffe.layers.window_options import per_axis


class _Pools(Rearrangement):
    saves = Saves()

    @property
    def is_capturable(self) -> bool:  # type: ignore[override]
        # A graph would repeat one set of STOCHASTIC pooling's random numbers.
        return not isinstance(self.op, picking.StochasticPooling)

    def image_shape(self, bottom: Blobs) -> Shape:
        found = self.describe_bottoms(bottom)
        require(len(bottom[0].shape) == 4, f"needs a bottom with four axes, but {found}")
        return bottom[0].shape

    def prepare(self, spec: operations.PoolingSpec, method: int) -> operations.Pooling:
        if method != PoolingParameter.STOCHASTIC:
            return self.engine.prepare(spec)
        if self.phase == schema.TEST:
            return picking.ExpectedPooling(spec, self.engine)
        return picking.StochasticPooling(spec, self.engine, self._draw)

    def _draw(self, count: int) -> np.ndarray:
        """Like a dropout mask, a stretch of one stream that all slots of the round share."""
        key, first = self.random_key(self.batch_cursor.rounds), self.batch_cursor.slot * count
        # Above 0, so that a zero is never picked; 24 bits, so that float32 holds them exactly.
        numerators = (random_bits(self.xp, key, first, count) >> np.uint32(8)) + np.uint32(1)
        return numerators.astype(self.engine.dtype) / 2**24


@register_layer("Pooling")
class Pooling(_Pools):
    tops = (1, 2)  # the second says where in its channel each maximum lies
    reads = ("pooling_param",)
    op: operations.Pooling

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        options = self.param.pooling_param
        require(len(top) == 1 or options.pool == options.MAX, "only MAX has a second top")
        self._rounds_up = options.round_mode == options.CEIL and options.ceil_mode
        require(
            options.ceil_mode == (options.round_mode == options.CEIL)
            or not (options.HasField("ceil_mode") and options.HasField("round_mode")),
            "ceil_mode and round_mode contradict each other",
        )

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        options, shape = self.param.pooling_param, self.image_shape(bottom)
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
        spec = pooling_spec(shape, options.pool, kernel, stride, pad, rounds_up=self._rounds_up)
        require(
            min(spec.output_shape[2:]) > 0,
            f"{self.describe_bottoms(bottom)}, "
            f"which is too small for the {format_shape(kernel)} kernel",
        )
        if self.param.engine.startswith("MKL") and options.pool == options.AVE and any(pad):
            axes = zip(spec.output_shape[2:], stride, kernel, shape[2:], pad, strict=True)
            require(
                all(
                    (n - 1) * step + extent <= size + 2 * margin
                    for n, step, extent, size, margin in axes
                ),
                "its last window overhangs the padding, which Intel Caffe's MKL engines count "
                "in the average; only engine: CAFFE's average is supported there",
            )
        self.op = self.prepare(spec, options.pool)
        if len(top) == 2 and not self.op.can_locate:
            self.op = picking.MaxPooling(spec, self.engine)
        for blob in top:
            blob.reshape(*spec.output_shape, layout=self.op.layout, dtype=self.op.format.dtype)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        form = self.op.format
        self.op.forward(bottom[0].values.read(*form), top[0].values.write(*form))
        if len(top) == 2:
            self.op.locate(top[1].values.write(*form))

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            form = self.op.format
            self.op.backward(top[0].grads.read(*form), bottom[0].grads.write(*form))


@register_layer("SPP")
class SPP(_Pools):
    """Level i pools each channel into 2**i x 2**i bins."""

    reads = ("spp_param",)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        options, shape = self.param.spp_param, self.image_shape(bottom)
        require(options.pyramid_height, "pyramid_height is missing")
        self._levels = []
        for level in range(options.pyramid_height):
            bins = 2**level
            kernel = tuple(-(-size // bins) for size in shape[2:])
            pad = tuple((-size % bins + 1) // 2 for size in shape[2:])
            require(
                pad[0] < kernel[0] and pad[1] < kernel[1],
                f"{self.describe_bottoms(bottom)}, which does not divide into {bins}x{bins} bins",
            )
            spec = pooling_spec(shape, options.pool, kernel, kernel, pad, rounds_up=True)
            self._levels.append(self.prepare(spec, options.pool))
        self.op = self._levels[0]
        widths = (math.prod(op.spec.output_shape[1:]) for op in self._levels)
        edges = [0, *itertools.accumulate(widths)]
        self._parts = [slice(*span) for span in itertools.pairwise(edges)]
        self._shape = (shape[0], edges[-1])
        top[0].reshape(*self._shape, *(1, 1) if len(self._levels) == 1 else ())

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        y = top[0].values.write().reshape(self._shape)
        for op, part in zip(self._levels, self._parts, strict=True):
            pooled = self._empty(op, op.spec.output_shape)
            op.forward(bottom[0].values.read(op.layout), pooled)
            y[:, part] = pooled.reshape(y[:, part].shape)

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if not propagate_down[0]:
            return
        dy = top[0].grads.read().reshape(self._shape)
        bottom[0].grads.clear()
        for op, part in zip(self._levels, self._parts, strict=True):
            pooled, dx = self._empty(op, op.spec.output_shape), self._empty(op, bottom[0].shape)
            pooled[...] = dy[:, part].reshape(pooled.shape)
            op.backward(pooled, dx)
            bottom[0].grads.modify(op.layout)[...] += dx

    def _empty(self, op: operations.Pooling, shape: Shape) -> np.ndarray:
        return op.layout.view(self.xp.empty(math.prod(shape), self.engine.dtype), shape)


def pooling_spec(
    shape: Shape, method: int, kernel: Shape, stride: Shape, pad: Shape, *, rounds_up: bool
) -> operations.PoolingSpec:
    sizes = []
    for size, extent, step, margin in zip(shape[2:], kernel, stride, pad, strict=True):
        room = size + 2 * margin - extent
        count = 1 + (-(-room // step) if rounds_up else room // step)
        starts_in_padding = any(pad) and (count - 1) * step >= size + margin
        sizes.append(count - starts_in_padding)
    # Beyond the padded image, a longer kernel or stride changes nothing but the work.
    padded = [max(1, size + 2 * margin) for size, margin in zip(shape[2:], pad, strict=True)]
    kernel, stride = (tuple(map(min, values, padded)) for values in (kernel, stride))
    is_max = method == PoolingParameter.MAX
    return operations.PoolingSpec(
        shape, (*shape[:2], *sizes), "max" if is_max else "average", kernel, stride, pad
    )
