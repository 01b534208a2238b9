"""Dropout, with a mask that is a function of the seed and the position in the job."""

from collections.abc import Sequence

from mpicaffe.core.storage import Storage
from mpicaffe.engines import operations
from mpicaffe.errors import require
from mpicaffe.formats import schema
from mpicaffe.layers.base import Blobs, Layer, Saves, register_layer


@register_layer("Dropout")
class Dropout(Layer):
    bottoms = tops = (1, 1)
    reads = ("dropout_param",)
    works_in_place = True
    saves = Saves()
    is_capturable = True
    op: operations.Dropout

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        ratio = self.param.dropout_param.dropout_ratio
        require(0 <= ratio < 1, f"dropout_ratio must be at least 0 and below 1, not {ratio:g}")
        self.op = self.engine.prepare(operations.DropoutSpec(ratio))

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        self._format = (self.op if self.phase == schema.TRAIN else bottom[0]).format
        top[0].reshape(*bottom[0].shape, layout=self._format.layout, dtype=self._format.dtype)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        self.before_replay(top)
        self._apply(bottom[0].values, top[0].values)

    def before_replay(self, top: Blobs) -> None:
        self._mask = (
            self.random_key(self.batch_cursor.rounds),
            self.batch_cursor.slot * top[0].count,
        )
        self.op.choose(*self._mask)

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            self._apply(top[0].grads, bottom[0].grads)

    def _apply(self, source: Storage, target: Storage) -> None:
        if self.phase == schema.TRAIN:
            self.op.apply(source.read(*self._format), target.write(*self._format), *self._mask)
        elif source is not target:
            target.write(*self._format)[...] = source.read(*self._format)
