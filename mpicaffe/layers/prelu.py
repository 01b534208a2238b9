"""PReLU: a leaky ReLU whose slopes are learned."""

from collections.abc import Sequence

from mpicaffe.engines.operations import pointwise
from mpicaffe.errors import require
from mpicaffe.formats.schema import FillerParameter
from mpicaffe.layers.base import Blobs, Layer, Saves, register_layer
from mpicaffe.layers.gradients import if_learned


@register_layer("PReLU")
class PReLU(Layer):
    bottoms = tops = (1, 1)
    reads = ("prelu_param",)
    saves = Saves(bottoms=1)
    works_in_place = True
    is_capturable = True
    op: pointwise.Scaling

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        options = self.param.prelu_param
        filler = options.filler if options.HasField("filler") else FillerParameter(value=0.25)
        self.add_parameter(*() if options.channel_shared else bottom[0].shape[1:2], filler=filler)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        found, slopes = self.describe_bottoms(bottom), self.blobs[0]
        require(len(bottom[0].shape) >= 2, f"needs a bottom with two axes or more, but {found}")
        require(
            slopes.shape in ((), bottom[0].shape[1:2]),
            f"{found}, but the slopes are for {slopes.count} channels",
        )
        shape, stop = bottom[0].shape, 1 + len(slopes.shape)
        spec = pointwise.ScalingSpec(shape, bottom[0].layout, 1, stop, negatives_only=True)
        self.op = self.engine.prepare(spec)
        self._format = form = self.op.format_for(bottom[0].format)
        top[0].reshape(*shape, layout=form.layout, dtype=form.dtype)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        self._x = x = bottom[0].values.read(*self._format)
        self.op.forward(x, self.parameter(0), None, top[0].values.write(*self._format))

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        dy = top[0].grads.read(*self._format)
        dx = bottom[0].grads.write(*self._format) if propagate_down[0] else None
        with if_learned(self, 0) as dslopes:
            self.op.backward(self._x, self.parameter(0), dy, dx, dslopes)
