"""Layers that move values without changing them."""

import itertools
import math
from collections.abc import Sequence
from typing import ClassVar

from mpicaffe.engines.layout import Shape
from mpicaffe.engines.operations.shuffle import Shuffle, ShuffleSpec
from mpicaffe.errors import format_shape, require
from mpicaffe.layers.base import MANY, Blobs, Layer, Saves, register_layer


class Rearrangement(Layer):
    """In this file, no gradient depends on a blob's values."""

    bottoms: ClassVar[tuple[int, float]] = (1, 1)
    tops: ClassVar[tuple[int, float]] = (1, 1)
    saves = Saves()
    is_capturable = True


def parts_along(axis: int, edges: Sequence[int]) -> list[tuple[slice, ...]]:
    """An index for each stretch between two edges."""
    return [(*[slice(None)] * axis, slice(*span)) for span in itertools.pairwise(edges)]


class _NewShape(Rearrangement):
    """The same values in C order. Its one copy is also the change of layout, if there is any."""

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        source = bottom[0]
        x = source.values.read(*source.format)
        self.engine.convert(x, top[0].values.write().reshape(source.shape))

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            source = bottom[0]
            dy = top[0].grads.read().reshape(source.shape)
            self.engine.convert(dy, source.grads.write(*source.format))


@register_layer("Flatten")
class Flatten(_NewShape):
    reads = ("flatten_param",)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        options, shape = self.param.flatten_param, bottom[0].shape
        start, stop = bottom[0].axis(options.axis), bottom[0].axis(options.end_axis) + 1
        require(
            start <= stop,
            f"end_axis {options.end_axis} is before axis {options.axis}: "
            + self.describe_bottoms(bottom),
        )
        top[0].reshape(*shape[:start], math.prod(shape[start:stop]), *shape[stop:])


@register_layer("Reshape")
class Reshape(_NewShape):
    reads = ("reshape_param",)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        options, old = self.param.reshape_param, bottom[0].shape
        sizes, found = list(options.shape.dim), self.describe_bottoms(bottom)
        require(
            min(sizes, default=0) >= -1 and sizes.count(-1) <= 1,
            f"the shape {format_shape(sizes)} may have one -1, and no other negative size",
        )
        start = options.axis if options.axis >= 0 else len(old) + options.axis + 1
        stop = len(old) if options.num_axes == -1 else start + options.num_axes
        require(
            0 <= start <= stop <= len(old),
            f"axis {options.axis} and num_axes {options.num_axes} do not fit: {found}",
        )
        require(0 not in sizes[len(old) - start :], f"a size of 0 has no axis to copy: {found}")
        copied = (size or old[axis] for axis, size in enumerate(sizes, start))
        new = [*old[:start], *copied, *old[stop:]]
        wanted = format_shape(new)
        if -1 in new:
            # An empty batch says nothing about the missing size, but the other axes do.
            whole, known = (math.prod(filter(None, shape)) for shape in (old, new))
            new[new.index(-1)] = whole // -known if 0 in new or 0 not in old else 0
        require(math.prod(new) == bottom[0].count, f"{found}, which cannot become {wanted}")
        top[0].reshape(*new)


@register_layer("Slice")
class Slice(Rearrangement):
    tops = (1, MANY)
    reads = ("slice_param",)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        options, source, found = self.param.slice_param, bottom[0], self.describe_bottoms(bottom)
        old_spelling = options.HasField("slice_dim")
        require(not (old_spelling and options.HasField("axis")), "give axis or slice_dim, not both")
        axis = source.axis(options.slice_dim if old_spelling else options.axis)
        size, points = source.shape[axis], list(options.slice_point)
        if points:
            require(len(points) == len(top) - 1, f"{len(top)} tops need {len(top) - 1} slice_point")
            require(
                all(a < b for a, b in itertools.pairwise([0, *points])) and points[-1] <= size,
                f"slice_point {points} must rise within axis {axis}, but {found}",
            )
        else:
            require(
                size % len(top) == 0, f"{len(top)} tops must divide axis {axis} evenly, but {found}"
            )
            points = [size // len(top) * index for index in range(1, len(top))]
        edges = [0, *points, size]
        self._parts, self._format = parts_along(axis, edges), source.format
        for blob, (start, stop) in zip(top, itertools.pairwise(edges), strict=True):
            shape = _resized(source.shape, axis, stop - start)
            blob.reshape(*shape, layout=self._format.layout, dtype=self._format.dtype)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        x = bottom[0].values.read(*self._format)
        for blob, part in zip(top, self._parts, strict=True):
            self.engine.copy(x[part], blob.values.write(*self._format))

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            dx = bottom[0].grads.write(*self._format)
            for blob, part in zip(top, self._parts, strict=True):
                self.engine.copy(blob.grads.read(*self._format), dx[part])


@register_layer("Crop")
class Crop(Rearrangement):
    """The second bottom gives only its shape."""

    bottoms = (2, 2)
    reads = ("crop_param",)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        options, shape = self.param.crop_param, bottom[0].shape
        found = self.describe_bottoms(bottom)
        axis = bottom[0].axis(options.axis)
        cropped = len(shape) - axis
        offsets = list(options.offset) or [0]
        require(len(offsets) in (1, cropped), f"give offset once, or for each of {cropped} axes")
        offsets *= cropped // len(offsets)
        sizes = bottom[1].shape[axis : len(shape)]
        require(len(sizes) == cropped, f"the second bottom has too few axes: {found}")
        spans = [slice(start, start + size) for start, size in zip(offsets, sizes, strict=True)]
        require(
            all(span.stop <= size for span, size in zip(spans, shape[axis:], strict=True)),
            f"a crop from axis {axis} at offset {offsets} does not fit: {found}",
        )
        self._window = (*[slice(None)] * axis, *spans)
        self._format = form = bottom[0].format
        top[0].reshape(*shape[:axis], *sizes, layout=form.layout, dtype=form.dtype)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        x = bottom[0].values.read(*self._format)
        self.engine.copy(x[self._window], top[0].values.write(*self._format))

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        for blob in bottom:
            blob.grads.clear()
        if propagate_down[0]:
            dx = bottom[0].grads.modify(*self._format)
            self.engine.copy(top[0].grads.read(*self._format), dx[self._window])


@register_layer("Tile")
class Tile(Rearrangement):
    reads = ("tile_param",)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        options, shape = self.param.tile_param, bottom[0].shape
        require(options.tiles > 0, "tiles must be given, and positive")
        self._axis = axis = bottom[0].axis(options.axis)
        self._by_tile = (*shape[:axis], options.tiles, *shape[axis:])
        self._layout = bottom[0].layout
        top[0].reshape(*_resized(shape, axis, options.tiles * shape[axis]), layout=self._layout)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        x = self.xp.expand_dims(bottom[0].values.read(self._layout), self._axis)
        top[0].values.write(self._layout).reshape(self._by_tile)[...] = x

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            dy = top[0].grads.read(self._layout).reshape(self._by_tile)
            dy.sum(axis=self._axis, out=bottom[0].grads.write(self._layout))


@register_layer("ShuffleChannel")
class ShuffleChannel(Rearrangement):
    """ShuffleNet's: takes one channel from each group in turn."""

    reads = ("shuffle_channel_param",)
    op: Shuffle

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        groups, channels = self.param.shuffle_channel_param.group, bottom[0].around(1)[1]
        require(
            groups and channels % groups == 0,
            f"group {groups} must divide the channels, but {self.describe_bottoms(bottom)}",
        )
        self._format = bottom[0].format
        self.op = self.engine.prepare(ShuffleSpec(channels, groups, self._format.layout))
        top[0].reshape_like(bottom[0])

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        self.op.forward(bottom[0].values.read(*self._format), top[0].values.write(*self._format))

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            dx = bottom[0].grads.write(*self._format)
            self.op.backward(top[0].grads.read(*self._format), dx)


@register_layer("Silence")
class Silence(Rearrangement):
    """Keeps its bottoms from being outputs of the net."""

    bottoms = (1, MANY)
    tops = (0, 0)
    reads = ()

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        pass

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        for blob in bottom:
            blob.grads.clear()


def _resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])
