"""transform_param for images with masks: whatever moves pixels moves the labels too."""

import numpy as np

from mpicaffe.data.label_maps import LabelMapTransformer, pad_to
from mpicaffe.data.source import Record
from mpicaffe.data.transformer import mean_values
from mpicaffe.errors import located


class MaskTransformer(LabelMapTransformer):
    """An image smaller than the crop is padded with the mean, and its mask is ignored there."""

    def read(self, index: int, seed: int) -> Record:
        pixels, _ = record = super().read(index, seed)
        height, width = self._crop or (0, 0)
        if pixels.shape[1] >= height and pixels.shape[2] >= width:
            return record
        with located(self._source.describe(index)):
            ignored = self._source.padding_label("is smaller than the crop, and so is padded with")
        mean = mean_values(self._options, len(pixels)).round().clip(0, 255).astype(np.uint8)
        return pad_to(record, (height, width), mean, ignored)
