"""transform_param for images with masks: whatever moves pixels moves the labels too."""

from random import Random

import numpy as np

from mpicaffe.data.augment.resized_crop import ResizedCrop
from mpicaffe.data.label_maps import LabelMapTransformer, pad_to
from mpicaffe.data.mask_source import MaskSource
from mpicaffe.data.source import Record
from mpicaffe.data.transformer import mean_values
from mpicaffe.errors import located, require


class MaskTransformer(LabelMapTransformer):
    """An image smaller than the crop is padded with the mean, and its mask is ignored there."""

    _source: MaskSource

    def read(self, index: int, seed: int) -> Record:
        pixels, label = record = self._source.read(index)
        if isinstance(self._resize, ResizedCrop):
            window = self._resize.window(pixels.shape[1], pixels.shape[2], Random(seed))
            image = window.take(pixels.transpose(1, 2, 0), self._resize.method)
            values = window.take(label.values[..., None], self._source.interpolation)
            return Record(image.transpose(2, 0, 1), label._replace(values=values[..., 0]))
        require(not self._resize, "masks can follow resized_crop_param, but no fork's resize")
        height, width = self._crop or (0, 0)
        if pixels.shape[1] >= height and pixels.shape[2] >= width:
            return record
        with located(self._source.describe(index)):
            ignored = self._source.padding_label("is smaller than the crop, and so is padded with")
        mean = mean_values(self._options, len(pixels)).round().clip(0, 255).astype(np.uint8)
        return pad_to(record, (height, width), mean, ignored)

    def pad_map(self, values: np.ndarray) -> np.ndarray:
        if not self._pad:
            return values
        ignored = self._source.padding_label("crop_pad pads with")
        return np.pad(values.astype(np.float32), self._pad, constant_values=ignored)
