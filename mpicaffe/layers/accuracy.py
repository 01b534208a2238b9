"""Accuracy, overall and for each class."""

from mpicaffe.errors import require
from mpicaffe.layers.base import Blobs, register_layer
from mpicaffe.layers.labels import LabelledLayer


@register_layer("Accuracy")
class Accuracy(LabelledLayer):
    tops = (1, 2)
    reads = ("accuracy_param",)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        options = self.param.accuracy_param
        self.match_labels(bottom, options.axis)
        classes = self.score_shape[1]
        require(1 <= options.top_k <= classes, f"top_k must be from 1 to {classes}, the classes")
        top[0].reshape()
        if len(top) > 1:
            top[1].reshape(classes)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        xp, options = self.xp, self.param.accuracy_param
        scores = bottom[0].values.read().reshape(self.score_shape)
        picks, counted = self.read_labels(bottom, options)
        # A tie counts against the label. A NaN score gets place 0, which is no hit.
        place = (scores >= scores[picks][:, None]).sum(axis=1)
        hit = counted & (place >= 1) & (place <= options.top_k)
        top[0].values.write()[...] = hit.sum() / xp.maximum(counted.sum(), 1)
        if len(top) > 1:
            is_class = picks[1][..., None] == xp.arange(top[1].count)
            hits, seen = ((is_class & mask[..., None]).sum(axis=(0, 1)) for mask in (hit, counted))
            top[1].values.write()[...] = hits / xp.maximum(seen, 1)

    def backward(self, top: Blobs, propagate_down: object, bottom: Blobs) -> None:
        """A step function: the gradient is zero."""
        for blob in bottom:
            blob.grads.clear()
