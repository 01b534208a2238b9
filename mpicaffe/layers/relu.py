"""ReLU, plain or leaky."""

from collections.abc import Sequence

from mpicaffe.core.blob import Blob
from mpicaffe.engines import operations
from mpicaffe.layers.base import Blobs, Layer, register_layer


@register_layer("ReLU")
class ReLU(Layer):
    bottoms = tops = (1, 1)
    reads = ("relu_param",)
    op: operations.ReLU

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self.op = self.engine.prepare(operations.ReLUSpec(self.param.relu_param.negative_slope))

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        self._format = bottom[0].format
        top[0].reshape_like(bottom[0])

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        self.note_signs(bottom[0], in_place=bottom[0] is top[0])
        self.op.forward(bottom[0].values.read(*self._format), top[0].values.write(*self._format))

    def note_signs(self, blob: Blob, *, in_place: bool) -> None:
        # In place, the result has the input's signs unless the slope flips them.
        lost = in_place and (self.top_is_overwritten[0] or self.op.spec.negative_slope < 0)
        self.signs = self.retain(blob.values.read(*self._format), copy=lost)

    def backward_reads(self, bottom: Blobs, top: Blobs) -> Blobs:
        return bottom

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            dy = top[0].grads.read(*self._format)
            self.op.backward(self.signs, dy, bottom[0].grads.write(*self._format))
