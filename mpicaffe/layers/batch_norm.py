"""BatchNorm. Its three blobs are decayed sums: of means, of variances, and of ones."""

from collections.abc import Sequence

import numpy as np

from mpicaffe.core.blob import Blob
from mpicaffe.core.storage import Storage
from mpicaffe.engines import operations
from mpicaffe.errors import require
from mpicaffe.formats import schema
from mpicaffe.layers.base import Blobs, Layer, register_layer


@register_layer("BatchNorm")
class BatchNorm(Layer):
    bottoms = tops = (1, 1)
    reads = ("batch_norm_param",)
    op: operations.BatchNorm

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        options = self.param.batch_norm_param
        if options.HasField("use_global_stats"):
            self.keeps_statistics = not options.use_global_stats
        else:
            self.keeps_statistics = self.phase == schema.TRAIN
        require(
            not any(spec.lr_mult for spec in self.param.param),
            "its statistics are not learned: each param needs lr_mult: 0",
        )
        while len(self.param.param) < 3:
            self.param.param.add(lr_mult=0)
        channels = _channels(bottom[0])
        for size in (channels, channels, 1):
            self.add_parameter(size)
        self._mean, self._variance, self.ones, self.zeros = (
            self.engine.zeros(channels) for _ in range(4)
        )
        self.ones += 1
        self._saved = Storage(self.engine)  # the input, when working in place

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        channels = len(self._mean)
        require(
            bottom[0].count and _channels(bottom[0]) == channels,
            f"{self.describe_bottoms(bottom)}, but the statistics are for {channels} channels",
        )
        shape = bottom[0].shape if len(bottom[0].shape) > 1 else (bottom[0].count, 1)
        spec = operations.BatchNormSpec(
            shape, self.param.batch_norm_param.eps, self.keeps_statistics
        )
        self.op = self.engine.prepare(spec)
        top[0].reshape(*bottom[0].shape, layout=self.op.layout)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        self.normalize(self.op, bottom[0], self.ones, self.zeros, top[0])

    def normalize(
        self,
        op: operations.BatchNorm,
        source: Blob,
        gain: np.ndarray,
        shift: np.ndarray,
        target: Blob,
    ) -> None:
        means, variances, weight = (self.parameter(index) for index in range(3))
        if not self.keeps_statistics:
            share = (weight != 0) / (weight + (weight == 0))
            self._mean[...], self._variance[...] = means * share, variances * share
        self._input = source.values
        if source is target and self.needs_backward:
            self._input = self._saved
            self._saved.pool = source.values.pool
            self._saved.resize(source.shape)
            self._saved.take_over(source.values, op.layout)
        x = self._input.read(op.layout)
        op.forward(x, self._mean, self._variance, gain, shift, target.values.write(op.layout))
        if self.keeps_statistics:
            kept = self.param.batch_norm_param.moving_average_fraction
            samples = source.count // len(means)
            means[...] = kept * means + self._mean
            variances[...] = kept * variances + samples / max(samples - 1, 1) * self._variance
            weight[...] = kept * weight + 1

    def backward_reads(self, bottom: Blobs, top: Blobs) -> Blobs:
        return [] if bottom[0] is top[0] else bottom

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            self.differentiate(self.op, top[0], bottom[0])

    def differentiate(
        self, op: operations.BatchNorm, target: Blob, source: Blob
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the gradients of gain and shift."""
        dy = target.grads.modify(op.layout)
        gradients = op.backward(self._input.read(op.layout), dy, source.grads.write(op.layout))
        self._saved.release()
        return gradients


def _channels(blob: Blob) -> int:
    return blob.shape[1] if len(blob.shape) > 1 else 1
