"""Parameter: a learned blob as a top."""

from collections.abc import Sequence

from mpicaffe.layers.base import Blobs, Saves, register_layer
from mpicaffe.layers.shapes import Rearrangement


@register_layer("Parameter")
class Parameter(Rearrangement):
    bottoms = (0, 0)
    reads = ("parameter_param",)
    saves = Saves()
    is_capturable = True

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        top[0].reshape_like(self.add_parameter(*self.param.parameter_param.shape.dim))

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        top[0].values.write()[...] = self.parameter(0)

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if self.param_propagate_down[0]:
            with self.parameter_gradient(0) as gradient:
                gradient[...] = top[0].grads.read()
