"""BatchNorm. Its three blobs are decayed sums: of means, of variances, and of ones."""

from collections.abc import Sequence

import numpy as np

from mpicaffe.core.blob import Blob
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
        x = source.values.read(op.layout)
        op.forward(x, self._mean, self._variance, gain, shift, target.values.write(op.layout))
        if self.keeps_statistics:
            kept = self.param.batch_norm_param.moving_average_fraction
            samples = source.count // len(means)
            means[...] = kept * means + self._mean
            variances[...] = kept * variances + samples / max(samples - 1, 1) * self._variance
            weight[...] = kept * weight + 1

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            layout = self.op.layout
            self.op.backward(top[0].grads.modify(layout), bottom[0].grads.write(layout))


def _channels(blob: Blob) -> int:
    return blob.shape[1] if len(blob.shape) > 1 else 1
