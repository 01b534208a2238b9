"""The BN of four blobs: gain, shift, and moving averages of the mean and the biased variance."""

from typing import Any

from mpicaffe.errors import require
from mpicaffe.formats import schema
from mpicaffe.layers.base import Blobs, Saves
from mpicaffe.layers.batch_norm import BatchNormBase


def measures(param: Any) -> bool:
    return param.phase == schema.TRAIN and not param.bn_param.frozen


class BN(BatchNormBase):
    reads = ("bn_param",)
    saves = Saves(bottoms=1)
    is_capturable = True
    affine = range(2)
    first_statistic = 2
    param: Any

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        options, specs = self.param.bn_param, self.param.param
        require(0 <= options.momentum <= 1, "momentum must be from 0 to 1")
        self.report_ignored(options, ["engine"], "all engines compute the same")
        self.eps, self.measures = options.eps, measures(self.param)
        self.statistic_count = 2 * self.measures
        channels = self.allocate(bottom[0])
        variance = schema.FillerParameter(value=options.frozen)
        for filler in (options.slope_filler, options.bias_filler, None, variance):
            self.add_parameter(1, channels, 1, 1, filler=filler)
        while len(specs) < len(self.blobs):
            specs.add()
        for index, spec in enumerate(specs):
            spec.share_mode = spec.PERMISSIVE  # TSN's files may have the shape 1xC
            if options.frozen or index not in self.affine:
                spec.lr_mult = spec.decay_mult = 0
        self._weight = self.engine.zeros(1) + 1  # of averages that count their start as a batch

    def recall(self) -> None:
        self.mean[...], self.variance[...] = self.row(2), self.row(3)

    def record(self, samples: int) -> None:
        running = self.row(2), self.row(3), self._weight
        self.op.track((self.mean, self.variance), running, self.param.bn_param.momentum, 1.0, True)
