"""Concat."""

import itertools
from collections.abc import Sequence

from mpicaffe.errors import require
from mpicaffe.layers.base import MANY, Blobs, Saves, register_layer
from mpicaffe.layers.shapes import Rearrangement, parts_along


@register_layer("Concat")
class Concat(Rearrangement):
    bottoms = (1, MANY)
    reads = ("concat_param",)
    saves = Saves()
    is_capturable = True

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        options, first = self.param.concat_param, bottom[0]
        old_spelling = options.HasField("concat_dim")
        require(
            not (old_spelling and options.HasField("axis")), "give axis or concat_dim, not both"
        )
        axis = first.axis(options.concat_dim if old_spelling else options.axis)
        before, after = first.shape[:axis], first.shape[axis + 1 :]
        require(
            all(
                len(blob.shape) > axis and blob.shape == (*before, blob.shape[axis], *after)
                for blob in bottom
            ),
            f"the bottoms may differ only on axis {axis}, but {self.describe_bottoms(bottom)}",
        )
        edges = [0, *itertools.accumulate(blob.shape[axis] for blob in bottom)]
        self._parts = parts_along(axis, edges)
        self._format = first.format
        top[0].reshape(
            *before, edges[-1], *after, layout=self._format.layout, dtype=self._format.dtype
        )

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        y = top[0].values.write(*self._format)
        for blob, part in zip(bottom, self._parts, strict=True):
            self.engine.copy(blob.values.read(*self._format), y[part])

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        dy = top[0].grads.read(*self._format)
        for blob, wanted, part in zip(bottom, propagate_down, self._parts, strict=True):
            if wanted:
                self.engine.copy(dy[part], blob.grads.write(*self._format))
