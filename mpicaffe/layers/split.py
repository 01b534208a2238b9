"""Split: one blob for several readers, whose gradients add up."""

from collections.abc import Sequence

from mpicaffe.core.storage import Storage
from mpicaffe.layers.base import MANY, Blobs, Layer, register_layer


@register_layer("Split")
class Split(Layer):
    bottoms = (1, 1)
    tops = (1, MANY)
    reads = ()
    works_in_place = False

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        self._layout = bottom[0].layout
        for blob, overwritten in zip(top, self.top_is_overwritten, strict=True):
            if not overwritten:
                blob.values = bottom[0].values
            blob.reshape_like(bottom[0])

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        for blob in top:
            if blob.values is not bottom[0].values:
                blob.values.write(self._layout)[...] = bottom[0].values.read(self._layout)

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            self._add([blob.grads for blob in top if not blob.grads.is_cleared], bottom[0].grads)

    def _add(self, parts: list[Storage], target: Storage) -> None:
        terms = [part.read(self._layout) for part in parts]
        total = target.write(self._layout)
        if len(terms) < 2:
            total[...] = terms[0] if terms else 0
            return
        self.xp.add(terms[0], terms[1], out=total)
        for term in terms[2:]:
            total += term
