"""Data with `flow`, and ImageData with a least size."""

from typing import Any

import numpy as np

from mpicaffe.data.augment.options import refuse_for_flow
from mpicaffe.data.batch import Batch
from mpicaffe.data.images import resize_image
from mpicaffe.data.source import Record, Source
from mpicaffe.data.transformer import Transformer
from mpicaffe.errors import located, require
from mpicaffe.formats import schema
from mpicaffe.layers import data
from mpicaffe.layers.base import Blobs

_SIDEWAYS = 2  # the channel of a flow image that holds the motion along the rows


class _FlowTransformer(Transformer):
    def store_labels(self, batch: Batch, labels: list[Any], placement: np.ndarray) -> None:
        super().store_labels(batch, labels, placement)
        mirrored = placement[:, 2] != 0
        sideways = batch.filled("crops")[:, _SIDEWAYS : _SIDEWAYS + 1]
        sideways[mirrored] = 255 - sideways[mirrored]


class Data(data.Data):
    param: Any

    def create_transformer(self, source: Source) -> Transformer:
        options = self.param.transform_param
        if not options.flow:
            return super().create_transformer(source)
        refuse_for_flow(options)
        return _FlowTransformer(options, source, training=self.phase == schema.TRAIN)


class _Enlarged(Source):
    def __init__(self, images: Source, height: int, width: int) -> None:
        self._images, self._least = images, (height, width)

    def __len__(self) -> int:
        return len(self._images)

    def read(self, index: int) -> Record:
        pixels, label = self._images.read(index)
        (height, width), (rows, columns) = self._least, pixels.shape[1:]
        if rows >= height and columns >= width:
            return Record(pixels, label)
        if width - columns > height - rows:
            height = int(width * rows / columns + 0.5)
        else:
            width = int(height * columns / rows + 0.5)
        with located(self.describe(index)):
            image = resize_image(pixels.transpose(1, 2, 0), height, width)
        return Record(image.transpose(2, 0, 1), label)

    def sample_labels(self) -> Any:
        return self._images.sample_labels()

    def describe(self, index: int) -> str:
        return self._images.describe(index)


class ImageData(data.ImageData):
    param: Any

    def read_from(self, source: Source, top: Blobs) -> None:
        options, transform = self.param.image_data_param, self.param.transform_param
        require(
            bool(options.min_height) == bool(options.min_width),
            "give both min_height and min_width, or neither",
        )
        if transform.flow:
            self.report_ignored(transform, ["flow"], "LRCN's Caffe reads it only in a Data layer")
        if options.new_height:
            self.report_ignored(options, ["min_height", "min_width"], "new_height comes first")
        elif options.min_height:
            source = _Enlarged(source, options.min_height, options.min_width)
        super().read_from(source, top)
