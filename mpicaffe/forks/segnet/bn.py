"""The BN of two blobs, gain and shift. It keeps no statistics."""

from typing import Any

from mpicaffe.errors import require
from mpicaffe.layers.base import Blobs, Saves
from mpicaffe.layers.batch_norm import BatchNormBase

EPS = 1e-9


def measures(param: Any) -> bool:
    return param.bn_param.bn_mode == param.bn_param.LEARN


class BN(BatchNormBase):
    tops = (1, 3)  # then the batch's mean and variance
    reads = ("bn_param",)
    saves = Saves(bottoms=1)
    is_capturable = True
    affine = range(2)
    param: Any

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        options, self.measures = self.param.bn_param, measures(self.param)
        require(self.measures or len(top) == 1, "only bn_mode: LEARN gives a mean and a variance")
        self.eps = EPS if self.measures else 0.0
        channels = self.allocate(bottom[0])
        self.variance += 1  # so that INFERENCE normalises nothing
        for filler in (options.scale_filler, options.shift_filler):
            self.add_parameter(1, channels, 1, 1, filler=filler)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        super().reshape(bottom, top)
        for blob in top[1:]:
            blob.reshape(*self.blobs[0].shape)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        super().forward(bottom, top)
        for blob, row in zip(top[1:], (self.mean, self.variance), strict=False):
            blob.values.write()[...] = row.reshape(blob.shape)
