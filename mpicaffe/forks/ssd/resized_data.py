"""Caffe's image layers with SSD's resize_param and noise_param."""

from random import Random
from typing import Any

import numpy as np

from mpicaffe.data.source import Source
from mpicaffe.data.transformer import Transformer
from mpicaffe.forks.ssd.augment.options import check_transform
from mpicaffe.forks.ssd.augment.pipeline import Augmentation
from mpicaffe.forks.ssd.records import OBJECT_COLUMNS
from mpicaffe.formats import schema
from mpicaffe.layers import data
from mpicaffe.layers.data_base import TransformingLayer

_FOR_BOXES = ("distort_param", "expand_param", "emit_constraint")


class _Resizing(TransformingLayer):
    param: Any

    def create_transformer(self, source: Source) -> Transformer:
        check_transform(self, self.param.transform_param)
        options = type(self.param.transform_param)()
        options.CopyFrom(self.param.transform_param)
        self.report_ignored(options, _FOR_BOXES, "SSD's Caffe reads it only in AnnotatedData")
        for field in _FOR_BOXES:
            options.ClearField(field)
        augmentation = Augmentation(options)

        def resize(image: np.ndarray, rng: Random) -> np.ndarray:
            return augmentation(image, np.empty((0, OBJECT_COLUMNS)), rng).image

        training = self.phase == schema.TRAIN
        transformer = Transformer(options, source, training=training, resize=resize)
        del transformer.geometry["a random resize"]
        transformer.geometry |= augmentation.geometry
        return transformer


class Data(_Resizing, data.Data):
    pass


class ImageData(_Resizing, data.ImageData):
    pass


class VideoData(_Resizing, data.VideoData):
    pass
