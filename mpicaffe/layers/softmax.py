"""Softmax."""

from collections.abc import Sequence

from mpicaffe.engines.operations import softmax
from mpicaffe.errors import require
from mpicaffe.layers.base import Blobs, Layer, Saves, register_layer


@register_layer("Softmax")
class Softmax(Layer):
    bottoms = tops = (1, 1)
    reads = ("softmax_param",)
    works_in_place = True
    saves = Saves(tops=1)
    is_capturable = True
    op: softmax.Softmax

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self.report_ignored(self.param.softmax_param, ["class_weight"], "it is for SoftmaxWithLoss")

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        shape, axis = bottom[0].shape, bottom[0].axis(self.param.softmax_param.axis)
        require(shape[axis], f"has no classes: {self.describe_bottoms(bottom)}")
        self.op = self.engine.prepare(softmax.SoftmaxSpec(shape, axis, bottom[0].layout))
        top[0].reshape(*shape, layout=self.op.layout)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        x = bottom[0].values.read(self.op.layout)
        self._y = top[0].values.write(self.op.layout)
        self.op.forward(x, self._y)

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            dy = top[0].grads.read(self.op.layout)
            self.op.backward(self._y, dy, bottom[0].grads.write(self.op.layout))
