"""Pad: a border of one value, whose four sides may differ."""

from collections.abc import Sequence

from mpicaffe.engines.layout import Format
from mpicaffe.errors import require
from mpicaffe.layers.base import Blobs, Saves, register_layer
from mpicaffe.layers.shapes import Rearrangement


@register_layer("Pad", is_replaceable=True)
class Pad(Rearrangement):
    reads = ("pad_param",)
    saves = Saves()
    is_capturable = True

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        options, shape = self.param.pad_param, bottom[0].shape
        found = self.describe_bottoms(bottom)
        require(len(shape) == 4, f"needs a bottom with four axes, but {found}")
        end_row, end_column = options.top + shape[2], options.left + shape[3]
        self._inside = (..., slice(options.top, end_row), slice(options.left, end_column))
        self._border = [
            *((..., rows, slice(None)) for rows in (slice(options.top), slice(end_row, None))),
            *((..., columns) for columns in (slice(options.left), slice(end_column, None))),
        ]
        # Arrays of 16 bits are held as integers, in which only zero can be written.
        self._format = form = Format(bottom[0].layout) if options.value else bottom[0].format
        sizes = end_row + options.bottom, end_column + options.right
        top[0].reshape(*shape[:2], *sizes, layout=form.layout, dtype=form.dtype)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        y = top[0].values.write(*self._format)
        for side in self._border:
            y[side] = self.param.pad_param.value
        self.engine.copy(bottom[0].values.read(*self._format), y[self._inside])

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            dy = top[0].grads.read(*self._format)
            self.engine.copy(dy[self._inside], bottom[0].grads.write(*self._format))
