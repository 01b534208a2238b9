"""Input and DummyData: blobs that come from no file."""

from collections.abc import Sequence
from typing import TypeVar

from mpicaffe.core.blob import Blob
from mpicaffe.errors import require
from mpicaffe.formats.schema import FillerParameter
from mpicaffe.layers.base import MANY, Blobs, Layer, register_layer
from mpicaffe.layers.fillers import fill

T = TypeVar("T")


class SourceLayer(Layer):
    """A layer without bottoms, and so without gradients."""

    bottoms = (0, 0)

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        pass


@register_layer("Input")
class Input(SourceLayer):
    tops = (1, MANY)
    reads = ("input_param",)

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        shapes = self.param.input_param.shape
        if shapes:
            for blob, shape in zip(top, _for_each(top, shapes, "shape"), strict=True):
                blob.reshape(*shape.dim)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        pass


@register_layer("DummyData")
class DummyData(SourceLayer):
    tops = (1, MANY)
    reads = ("dummy_data_param",)

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        options = self.param.dummy_data_param
        old_axes = ("num", "channels", "height", "width")
        shapes: list[Sequence[int]]
        if any(getattr(options, axis) for axis in old_axes):
            require(not options.shape, "give shape or num, channels, height and width, not both")
            sizes = [_for_each(top, getattr(options, axis), axis) for axis in old_axes]
            shapes = list(zip(*sizes, strict=True))
        else:
            shapes = [shape.dim for shape in _for_each(top, options.shape, "shape")]
        self._fillers = _for_each(top, options.data_filler or [FillerParameter()], "data_filler")
        for blob, shape, filler in zip(top, shapes, self._fillers, strict=True):
            blob.reshape(*shape)
            self._fill(blob, filler, 0)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        for index, filler in enumerate(self._fillers):
            if filler.type != "constant" or self.top_is_overwritten[index]:
                key = self.random_key(index, self.batch_cursor.rounds, self.batch_cursor.slot)
                self._fill(top[index], filler, key)

    def _fill(self, blob: Blob, filler: FillerParameter, key: int) -> None:
        with self.engine.filling(blob.values.write()) as values:
            fill(values, filler, key)


def _for_each(top: Blobs, values: Sequence[T], field: str) -> list[T]:
    require(len(values) in (1, len(top)), f"give {field} once, or once for each top")
    return list(values) * (len(top) // len(values))
