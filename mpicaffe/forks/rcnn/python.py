"""Python layers as R-CNN's Caffe presents them."""

import enum
from typing import Any

from mpicaffe.layers import python
from mpicaffe.layers.blob_vec import BlobVec


class Phase(enum.IntEnum):
    """Equal to Caffe's number, and printed as its name, by which the layers look up settings."""

    TRAIN = 0
    TEST = 1

    def __str__(self) -> str:
        return self.name


class Python(python.Python):
    def _instantiate(self, blobs: BlobVec) -> python.Layer:
        instance: Any = super()._instantiate(blobs)
        instance.param_str_ = instance.param_str
        instance.phase = Phase(self.phase)
        return instance
