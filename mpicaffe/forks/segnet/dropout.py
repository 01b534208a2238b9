"""Dropout with `sample_weights_test`, by which Bayesian SegNet draws samples of its answer."""

from typing import Any

from mpicaffe.formats import schema
from mpicaffe.layers import dropout
from mpicaffe.layers.base import Blobs, Saves


def drops(param: Any) -> bool:
    return param.phase == schema.TRAIN or param.dropout_param.sample_weights_test


class Dropout(dropout.Dropout):
    saves = Saves()
    is_capturable = True

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        super().setup(bottom, top)
        if drops(self.param):
            self.phase = schema.TRAIN
