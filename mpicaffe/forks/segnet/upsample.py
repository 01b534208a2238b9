"""Upsample by a mask: each value goes back to where a pooling found its maximum."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from numpy import ndarray

from mpicaffe.engines.base import ErrorTemplate, Operation, Spec
from mpicaffe.engines.layout import Shape
from mpicaffe.errors import format_shape, require
from mpicaffe.layers.base import MANY, Blobs, Layer, Saves
from mpicaffe.layers.window_options import per_axis

_FACTORS = ("scale", "scale_h", "scale_w", "pad_out_h", "pad_out_w")


@dataclass(frozen=True)
class UnpoolingSpec(Spec["Unpooling"]):
    """The mask holds places in a channel of the output. Of two values for one, the last stays."""

    output_shape: Shape


class Unpooling(Operation[UnpoolingSpec]):
    def forward(self, x: ndarray, mask: ndarray, y: ndarray) -> None:
        y[...] = 0
        y.reshape(-1)[self._places(mask)] = x

    def backward(self, dy: ndarray, mask: ndarray, dx: ndarray) -> None:
        dx[...] = dy.take(self._places(mask))

    def _places(self, mask: ndarray) -> ndarray:
        images, channels, height, width = self.spec.output_shape
        starts = self.engine.xp.arange(images * channels).reshape(images, channels, 1, 1)
        return starts * (height * width) + mask.astype(int) % (height * width)


UnpoolingSpec.register("reference", Unpooling)
UnpoolingSpec.register("cpu", "mpicaffe.forks.segnet.unpooling_kernels:Unpooling")


class Upsample(Layer):
    bottoms = (2, 2)
    tops = (1, 1)
    reads = ("upsample_param",)
    saves = Saves(bottoms=MANY)
    is_capturable = True
    op: Unpooling
    param: Any

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        options = self.param.upsample_param
        self._size = options.upsample_h, options.upsample_w
        if any(self._size):
            require(all(self._size), "give both upsample_h and upsample_w, or neither")
            self.report_ignored(options, _FACTORS, "upsample_h and upsample_w give the size")
            return
        self._scales = per_axis(options, "scale", 2, default=2, least=1)
        self._cuts = options.pad_out_h, options.pad_out_w
        require(
            all(scale == 2 for scale, cut in zip(self._scales, self._cuts, strict=True) if cut),
            "pad_out_h and pad_out_w need a scale of 2; give upsample_h and upsample_w",
        )

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        shape, found = bottom[0].shape, self.describe_bottoms(bottom)
        require(
            len(shape) == 4 and shape == bottom[1].shape,
            f"needs values and a mask of one shape, with four axes, but {found}",
        )
        height, width = size = self._size if any(self._size) else self._scaled(shape[2:])
        self._area = height * width
        self._misfit = ErrorTemplate(
            "the mask's place ",
            f" is outside the top of {format_shape(size)}; give the size before the pooling as "
            "upsample_h and upsample_w",
            f'layer "{self.param.name}" (Upsample)',
        )
        self.op = self.engine.prepare(UnpoolingSpec((*shape[:2], *size)))
        top[0].reshape(*shape[:2], *size, layout=self.op.layout)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        x, mask = (blob.values.read(self.op.layout) for blob in bottom)
        self.engine.refuse(~((mask >= 0) & (mask < self._area)), mask, self._misfit)
        self.op.forward(x, mask, top[0].values.write(self.op.layout))

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        layout = self.op.layout
        bottom[1].grads.clear()
        if propagate_down[0]:
            mask = bottom[1].values.read(layout)
            self.op.backward(top[0].grads.read(layout), mask, bottom[0].grads.write(layout))

    def _scaled(self, size: Shape) -> Shape:
        axes = zip(size, self._scales, self._cuts, strict=True)
        return tuple(length * scale - cut for length, scale, cut in axes)
