"""Axpy, from SENet: a * x + y, with one a for each sample and channel."""

from collections.abc import Sequence

from mpicaffe.engines.operations import pointwise
from mpicaffe.errors import require
from mpicaffe.layers.base import Blobs, Layer, Saves, register_layer
from mpicaffe.layers.gradients import pass_on


@register_layer("Axpy")
class Axpy(Layer):
    bottoms = (3, 3)
    tops = (1, 1)
    reads = ()
    saves = Saves(bottoms=2)
    is_capturable = True
    op: pointwise.Scaling

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        a, x, y = bottom
        require(
            len(x.shape) >= 2
            and x.shape == y.shape
            and a.shape == x.shape[:2] + (1,) * (len(a.shape) - 2),
            "needs one factor for each sample and channel, then two blobs of one shape, "
            f"but {self.describe_bottoms(bottom)}",
        )
        self.op = self.engine.prepare(pointwise.ScalingSpec(x.shape, x.layout, 0, 2))
        self._format = form = self.op.format_for(x.format)
        top[0].reshape(*x.shape, layout=form.layout, dtype=form.dtype)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        x, y = (blob.values.read(*self._format) for blob in bottom[1:])
        self.op.axpy(x, bottom[0].values.read(), y, top[0].values.write(*self._format))

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        (a, x, y), form = bottom, self._format
        dy = top[0].grads.read(*form)
        da = a.grads.write() if propagate_down[0] else None
        dx = x.grads.write(*form) if propagate_down[1] else None
        self.op.backward(x.values.read(*form), a.values.read(), dy, dx, da)
        if propagate_down[2]:
            pass_on(top[0].grads, y.grads, form)
