"""ReLU, plain or leaky."""

from collections.abc import Sequence

from mpicaffe.engines import operations
from mpicaffe.layers.base import Blobs, Layer, Saves, register_layer


@register_layer("ReLU")
class ReLU(Layer):
    bottoms = tops = (1, 1)
    reads = ("relu_param",)
    op: operations.ReLU
    works_in_place = True
    is_capturable = True

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self.op = self.engine.prepare(operations.ReLUSpec(self.param.relu_param.negative_slope))

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        self._format = bottom[0].format
        # The result has the input's signs, unless the slope flips them.
        self._signs_from_top = bottom[0] is top[0] and self.op.spec.negative_slope >= 0
        top[0].reshape_like(bottom[0])

    @property
    def saves(self) -> Saves:
        return Saves(tops=1) if self._signs_from_top else Saves(bottoms=1)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        self.op.forward(bottom[0].values.read(*self._format), top[0].values.write(*self._format))

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            signs = (top if self._signs_from_top else bottom)[0].values.read(*self._format)
            dy = top[0].grads.read(*self._format)
            self.op.backward(signs, dy, bottom[0].grads.write(*self._format))
