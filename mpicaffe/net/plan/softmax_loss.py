"""SoftmaxWithLoss on a device: a few kernels in place of the layer's many array operations."""

from typing import Any, cast

from mpicaffe.core.blob import Blob
from mpicaffe.engines.operations import SoftmaxLossSpec
from mpicaffe.layers.base import Blobs, Saves
from mpicaffe.layers.labels import out_of_range, refuse_gradient
from mpicaffe.layers.losses import SoftmaxWithLoss, divisor
from mpicaffe.net.plan.routines import Fusion


class SoftmaxLoss(Fusion):
    patterns = ([lambda node: node.layer.engine.on_device and type(node.layer) is SoftmaxWithLoss],)
    saves = Saves(bottoms=1)
    _share: Any = None

    @property
    def implementation(self) -> str:
        return self._op.name

    def prepare(self) -> None:
        self.reads = self.head.bottom[::-1]  # the labels first, as backward needs only them
        self._layer = layer = cast(SoftmaxWithLoss, self.head.layer)
        options = layer.param.loss_param
        spec = SoftmaxLossSpec(
            layer.score_shape,
            options.ignore_label if options.HasField("ignore_label") else None,
            layer.fixed_divisor,
            out_of_range(layer, "label", layer.score_shape[1], f'"{layer.param.bottom[0]}"'),
            layer.smoothing,
            tuple(layer.param.softmax_param.class_weight),
        )
        self._op = layer.engine.prepare(spec)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        (labels, scores), (loss, *others) = bottom, top
        self._op.forward(scores.values.read(), labels.values.read(), loss.values.write())
        if not self._layer.fixed_divisor:
            self._divide_by_whole_count(loss)
        for blob in others:
            blob.values.write()[...] = self._op.probabilities.reshape(blob.shape)

    def _divide_by_whole_count(self, loss: Blob) -> None:
        """The operation divides by this rank's count of labels alone."""
        layer, own = self._layer, self._op.valid_labels
        layer.valid_labels, self._share = own, None
        if layer.batch_cursor.pools_counts:
            whole = divisor(layer, None, own)
            self._share = (own + (own == 0)) / whole
            loss.values.modify()[...] *= self._share

    def backward(self, top: Blobs, bottom: Blobs) -> None:
        (labels, scores), loss = bottom, top[0]
        refuse_gradient(self._layer, self.head.propagate_down, 1)
        if self.head.propagate_down[0]:
            weight = loss.grads.read() if self._share is None else loss.grads.read() * self._share
            self._op.backward(labels.values.read(), weight, scores.grads.write())
