"""ImageSegData: images and label maps, padded where they are smaller than the crop."""

from typing import Any

import numpy as np

from mpicaffe.data.batch import Batch
from mpicaffe.data.label_maps import LabelMapSource, pad_to
from mpicaffe.data.source import Record
from mpicaffe.data.transformer import mean_values
from mpicaffe.engines.layout import Shape
from mpicaffe.errors import require
from mpicaffe.formats import schema
from mpicaffe.layers.base import Blobs
from mpicaffe.layers.label_map_data import LabelMapLayer


class _PaddedSource(LabelMapSource):
    def __init__(self, options: Any, transform: Any, label_type: int, training: bool) -> None:
        seconds = {options.PIXEL: "its label map's path", options.IMAGE: "its class"}
        super().__init__(options, seconds.get(label_type, ""))
        self._label_type, self._transform = label_type, transform
        self._jitters = training and transform.HasField("color_jitter_param")

    def read_map(self, index: int, image_size: Shape) -> np.ndarray:
        options = self._options
        if self._label_type == options.PIXEL:
            return super().read_map(index, image_size)
        label = options.ignore_label
        if self._label_type == options.IMAGE:
            word = self.labels.name(index)
            require(
                word.isdecimal() and len(word) < 8,
                f"{word[:40]!r} is not a class; for label maps, give label_type: PIXEL",
            )
            label = int(word)
        return np.full((*image_size, 1), label, np.float32)

    def read(self, index: int) -> Record:
        record, transform = super().read(index), self._transform
        crop = transform.crop_h or transform.crop_size, transform.crop_w or transform.crop_size
        if not any(crop) or transform.HasField("resized_crop_param"):
            return record
        # Floats, for the mean is no whole number; and always, so that a batch has one type.
        mean = mean_values(transform, len(record.pixels)).astype(np.float32)
        if self._jitters:  # which takes bytes
            mean = mean.round().clip(0, 255).astype(np.uint8)
        return pad_to(record, crop, mean, self._options.ignore_label)


class ImageSegData(LabelMapLayer):
    tops = (1, 3)  # the third has each image's height and width, at most the crop's
    reads = ("image_data_param", "transform_param")

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        options, transform = self.read_list_options("image_data_param"), self.param.transform_param
        require(not transform.HasField("mean_file"), "takes mean_value, but no mean_file")
        has_labels = len(top) > 1 and (options.has_label or options.HasField("label_type"))
        if options.HasField("label_type"):
            self.report_ignored(options, ["has_label"], "label_type says what the list has")
        label_type = options.label_type if has_labels else options.NONE
        source = _PaddedSource(options, transform, label_type, self.phase == schema.TRAIN)
        self.read_from(source, top[:2])
        for blob in top[2:]:
            blob.reshape(self.batch_size, 1, 1, 2)

    def deliver(self, batch: Batch, top: Blobs) -> None:
        super().deliver(batch, top[:2])
        for blob in top[2:]:
            blob.reshape(top[0].num, 1, 1, 2)
            sizes = blob.values.write().reshape(-1, 2)
            for axis, limit in enumerate(top[0].shape[2:]):
                sizes[:, axis] = self.xp.minimum(batch["sizes"][:, axis], limit)
