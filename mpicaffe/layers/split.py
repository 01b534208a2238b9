"""Split: one blob for several readers, whose gradients add up."""

from collections.abc import Sequence

from mpicaffe.core.storage import Storage
from mpicaffe.engines import operations
from mpicaffe.layers.base import MANY, Blobs, Layer, Saves, register_layer
from mpicaffe.layers.gradients import pass_on


@register_layer("Split")
class Split(Layer):
    bottoms = (1, 1)
    tops = (1, MANY)
    reads = ()
    saves = Saves()
    is_capturable = True
    op: operations.Sum

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self.op = self.engine.prepare(operations.SumSpec())

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        self._format = bottom[0].format
        for blob, overwritten in zip(top, self.top_is_overwritten, strict=True):
            if not overwritten:
                blob.values = bottom[0].values
            blob.reshape_like(bottom[0])

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        for blob in top:
            if blob.values is not bottom[0].values:
                blob.values.copy_from(bottom[0].values, *self._format)

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            self._add([blob.grads for blob in top if not blob.grads.is_cleared], bottom[0].grads)

    def _add(self, parts: list[Storage], target: Storage) -> None:
        form = self._format
        if parts:
            pass_on(parts[0], target, form)
        else:
            target.clear()
        for part in parts[1:]:
            total = target.modify(*form)
            self.op.apply(total, part.read(*form), total)
