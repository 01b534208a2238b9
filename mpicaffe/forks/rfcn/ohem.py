"""Online hard example mining: losses that also give each RoI's share, and the choice among RoIs."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mpicaffe.core.blob import Blob
from mpicaffe.errors import UserError, require
from mpicaffe.forks.rcnn.rois import refuse_bad_rois
from mpicaffe.forks.rcnn.smooth_l1 import SmoothL1Loss
from mpicaffe.layers.base import Blobs, Layer, Saves
from mpicaffe.layers.losses import SoftmaxWithLoss, fixed_divisor, refuse_smoothing


def _pre_fixed(layer: Layer) -> float | None:
    """The divisor, if the file gives it."""
    options: Any = layer.param.loss_param
    if options.normalization == options.PRE_FIXED:
        return max(1, options.pre_fixed_normalizer)
    layer.report_ignored(options, ["pre_fixed_normalizer"], "normalization is not PRE_FIXED")
    return None


class SmoothL1LossOHEM(SmoothL1Loss):
    bottoms = (2, 3)
    tops = (1, 2)  # the second is each RoI's loss, undivided
    reads = ("loss_param",)
    sigma = 1

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        refuse_smoothing(self)
        self.report_ignored(self.param.loss_param, ["ignore_label"], "this loss has no labels")
        self._pre_fixed = _pre_fixed(self)

    def divisor(self, predictions: Blob) -> float:
        rois, _, *places = predictions.shape
        every = rois * math.prod(places)
        return self._pre_fixed or fixed_divisor(self.param.loss_param, rois, every) or every

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        self._around = bottom[0].around(1)
        super().reshape(bottom, top)
        if len(top) > 1:
            top[1].reshape(bottom[0].num, 1, bottom[0].height, bottom[0].width)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        super().forward(bottom, top)
        if len(top) > 1:
            sums = self.losses.reshape(self._around).sum(axis=1)
            top[1].values.write()[...] = sums.reshape(top[1].shape)


class SoftmaxWithLossOHEM(SoftmaxWithLoss):
    tops = (1, 3)  # the third is each label's loss, undivided
    fixed_divisor: Any

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        super().setup(bottom, top)
        self._pre_fixed = _pre_fixed(self)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        super().reshape(bottom, top)
        self.fixed_divisor = self._pre_fixed or self.fixed_divisor
        if len(top) > 2:
            top[2].reshape(*bottom[1].shape)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        super().forward(bottom, top)
        if len(top) > 2:
            top[2].values.write()[...] = self.losses.reshape(top[2].shape)


class BoxAnnotatorOHEM(Layer):
    """From RoIs, their losses, labels and box weights to the labels and weights of each image's
    hardest RoIs. The others get `ignore_label` and weights of 0.
    """

    bottoms = (4, 4)
    tops = (2, 2)
    reads = ("box_annotator_ohem_param",)
    saves = Saves()
    param: Any

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        options = self.param.box_annotator_ohem_param
        require(options.roi_per_img, "box_annotator_ohem_param needs a roi_per_img above 0")

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        rois, _, _, weights = bottom
        found = [(blob.num, blob.channels, blob.height, blob.width) for blob in bottom]
        wanted = [(rois.num, size, rois.height, rois.width) for size in (5, 1, 1, weights.channels)]
        if found != wanted:
            raise UserError(
                "needs five values, a loss, a label and box weights for each RoI, "
                f"but {self.describe_bottoms(bottom)}"
            )
        top[0].reshape(*wanted[2])
        top[1].reshape(*wanted[3])

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        options = self.param.box_annotator_ohem_param
        rois, losses = (self.engine.to_host(blob.values.read()) for blob in bottom[:2])
        rois = np.moveaxis(rois, 1, -1).reshape(-1, 5)
        refuse_bad_rois(self.bottom_makers[0][0], rois, math.inf)
        hardest = _hardest(np.trunc(rois[:, 0]), losses.reshape(-1), options.roi_per_img)
        kept = self.engine.from_host(hardest.reshape(top[0].shape))
        for source, target, other in zip(bottom[2:], top, (options.ignore_label, 0), strict=True):
            values = source.values.read().reshape(target.shape)
            target.values.write()[...] = self.xp.where(kept, values, other)

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        for blob in bottom:
            blob.grads.clear()


def _hardest(images: np.ndarray, losses: np.ndarray, count: int) -> np.ndarray:
    """Of equal losses the first is harder. NaN is hardest, so that divergence is not hidden."""
    order = np.lexsort((-losses, ~np.isnan(losses), images))
    ordered = images[order]
    kept = np.empty(len(order), bool)
    kept[order] = np.arange(len(order)) - np.searchsorted(ordered, ordered) < count
    return kept
