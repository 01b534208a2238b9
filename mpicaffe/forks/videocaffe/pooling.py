"""Pooling over any number of axes, as a chain of the engine's poolings of images."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np

from mpicaffe.core.pool import Pool
from mpicaffe.core.storage import Storage
from mpicaffe.engines import operations
from mpicaffe.engines.layout import Format, Layout, Shape
from mpicaffe.errors import format_shape, require
from mpicaffe.forks.videocaffe.convolution import SHAPES, Window, read_window
from mpicaffe.layers.base import Blobs, Layer, Saves


def as_images(array: np.ndarray, shape: Shape) -> np.ndarray:
    """A view of a channels-last array, with its other axes regrouped as four."""
    memory = array.transpose(0, *range(2, array.ndim), 1).reshape(-1)
    return Layout.CHANNELS_LAST.view(memory, shape)


class VolumePooling(Layer):
    """Pools each frame, and then along each earlier axis. A box's maximum and its mean can both
    be taken axis by axis, and in this order the first of equal maxima still wins.
    """

    bottoms = tops = (1, 1)
    saves = Saves()
    is_capturable = True
    param: Any
    method: Literal["max", "average"]

    def choose_method(self, options: Any) -> None:
        require(options.pool != options.STOCHASTIC, "pool must be MAX or AVE, as in its fork")
        self.method = "max" if options.pool == options.MAX else "average"

    def find_window(self, sizes: Shape) -> Window:
        raise NotImplementedError

    def count_windows(self, size: int, extent: int, step: int, margin: int) -> int:
        return 1 - (extent - size - 2 * margin) // step

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        shape, found = bottom[0].shape, self.describe_bottoms(bottom)
        kernel, stride, pad = self.find_window(shape[2:])
        require(
            len(shape) == len(kernel) + 2 > 2,
            f"needs a bottom with {max(len(kernel), 1) + 2} axes, but {found}",
        )
        require(all(np.less(pad, kernel)), "the pad must be smaller than the kernel")
        counts = tuple(map(self.count_windows, shape[2:], kernel, stride, pad))
        require(
            min(*counts, *shape[1:]) > 0,
            f"{found}, which is too small for the {format_shape(kernel)} kernel",
        )
        # Beyond the padded volume, a longer kernel or stride changes nothing but the work.
        padded = [size + 2 * margin for size, margin in zip(shape[2:], pad, strict=True)]
        self.window = Window(tuple(map(min, kernel, padded)), tuple(map(min, stride, padded)), pad)
        self._stages = [self.engine.prepare(spec) for spec in self._describe(shape, counts)]
        self.op = self._stages[0]
        self._format = Format(Layout.CHANNELS_LAST, self.op.format.dtype)
        self._between = [Storage(self.engine) for _ in self._stages[1:]]
        for storage, stage in zip(self._between, self._stages, strict=False):
            storage.resize(stage.spec.output_shape)
        top[0].reshape(*shape[:2], *counts, layout=self._format.layout, dtype=self._format.dtype)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        x, y = bottom[0].values.read(*self._format), top[0].values.write(*self._format)
        with self._chain(x, y, bottom[0].values.pool) as chain:
            for stage, source, target in chain:
                stage.forward(source, target)

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            dx, dy = bottom[0].grads.write(*self._format), top[0].grads.read(*self._format)
            with self._chain(dx, dy, bottom[0].grads.pool) as chain:
                for stage, source, target in reversed(chain):
                    stage.backward(target, source)

    @contextmanager
    def _chain(
        self, first: np.ndarray, last: np.ndarray, pool: Pool | None
    ) -> Iterator[list[tuple[operations.Pooling, np.ndarray, np.ndarray]]]:
        """Each stage with its two arrays. Those between the stages last for one pass."""
        for storage in self._between:
            storage.pool = pool
        arrays = [first, *(storage.write(*self._format) for storage in self._between), last]
        yield [
            (op, as_images(x, op.spec.input_shape), as_images(y, op.spec.output_shape))
            for op, x, y in zip(self._stages, arrays, arrays[1:], strict=False)
        ]
        for storage in self._between:
            storage.release()

    def _describe(self, shape: Shape, counts: Shape) -> list[operations.PoolingSpec]:
        specs: list[operations.PoolingSpec] = []
        last = max(len(counts) - 2, 0)
        for axis in range(last, -1, -1):
            if axis == last and len(counts) > 1:
                before, after = shape[-2:], counts[-2:]
                window = [values[-2:] for values in self.window]
            else:  # the axes that are done become the columns of an image
                columns = math.prod(counts[axis + 1 :])
                before, after = (shape[2 + axis], columns), (counts[axis], columns)
                kernel, stride, pad = (values[axis] for values in self.window)
                window = [(kernel, 1), (stride, 1), (pad, 0)]
                if specs and before == after and (kernel, stride) == (1, 1):
                    continue
            leading = shape[0] * math.prod(shape[2 : 2 + axis]), shape[1]
            shapes = (*leading, *before), (*leading, *after)
            specs.append(operations.PoolingSpec(*shapes, self.method, *window))
        return specs


class NdPooling(VolumePooling):
    reads = ("pooling_param",)

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        options = self.param.pooling_param
        self.choose_method(options)
        read = {"pool", "engine", "global_pooling", *SHAPES}
        unread = sorted(set(options.DESCRIPTOR.fields_by_name) - read)
        self.report_ignored(options, unread, "video-caffe's NdPooling does not read it")
        require(
            not (options.global_pooling and any(options.pad_shape.dim)),
            "global_pooling takes no pad",
        )

    def find_window(self, sizes: Shape) -> Window:
        if self.param.pooling_param.global_pooling:
            return Window(sizes, (1,) * len(sizes), (0,) * len(sizes))
        return read_window(self.param.pooling_param)

    def count_windows(self, size: int, extent: int, step: int, margin: int) -> int:
        count = super().count_windows(size, extent, step, margin)
        count -= margin > 0 and (count - 1) * step >= size + margin  # it would start in the pad
        require(
            self.method == "max" or count < 1 or (count - 1) * step + extent <= size + 2 * margin,
            f"its last window overhangs an axis of {size}, where the average is up to cuDNN; "
            "choose a kernel_shape, stride_shape and pad_shape that fit",
        )
        return count
