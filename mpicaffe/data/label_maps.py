"""Images that are labelled pixel by pixel, from a list of pairs of files."""

from random import Random
from typing import Any, NamedTuple

import numpy as np

from mpicaffe.data.augment.resized_crop import ResizedCrop
from mpicaffe.data.batch import Batch
from mpicaffe.data.images import read_image, resize_image
from mpicaffe.data.lists import FileList, read_pair_list
from mpicaffe.data.masks import read_numbers
from mpicaffe.data.source import Record, Source
from mpicaffe.data.transformer import Transformer
from mpicaffe.engines.layout import Shape
from mpicaffe.errors import format_shape, located, require


class LabelMap(NamedTuple):
    """The label of a record."""

    values: np.ndarray  # rows x columns
    stored_size: Shape  # of the image in its file, or of its resized crop


class LabelMapSource(Source):
    interpolation = "NEAREST"  # any other would make up classes
    crop_interpolation = "NEAREST_EXACT"  # for a resized crop, which no fork has

    def __init__(self, options: Any, second: str = "its label map's path", shrink: int = 1) -> None:
        """`options` has ImageData's source, root_folder, is_color, new_height and new_width.
        `second` is as in `read_pair_list`. Label maps are `shrink` times smaller than images.
        """
        require(
            bool(options.new_height) == bool(options.new_width),
            "give both new_height and new_width, or neither",
        )
        self._options, self._shrink = options, shrink
        self.images, self.labels = self.list_files(second)

    def list_files(self, second: str) -> tuple[FileList, FileList]:
        return read_pair_list(self._options.source, self._options.root_folder, second)

    def __len__(self) -> int:
        return len(self.images)

    def read(self, index: int) -> Record:
        options = self._options
        with located(self.images.place(index)):
            image = read_image(self.images.path(index), color=options.is_color)
            stored = image.shape[:2]
            labels = self.read_map(index, stored)
            wanted = tuple(side // self._shrink for side in stored)
            if options.new_height:
                image = resize_image(image, options.new_height, options.new_width)
                height, width = (side // self._shrink for side in image.shape[:2])
                require(height and width, "its label map would be shrunk to nothing")
                labels = resize_image(labels, height, width, self.interpolation)
            else:
                require(
                    labels.shape[:2] == wanted,
                    f"the image has {format_shape(stored)} pixels, so its label map needs "
                    f"{format_shape(wanted)}, but has {format_shape(labels.shape[:2])}",
                )
        return Record(image.transpose(2, 0, 1), LabelMap(labels[..., 0], stored))

    def read_map(self, index: int, image_size: Shape) -> np.ndarray:
        """Rows x columns x 1."""
        return read_numbers(self.labels.path(index)).values[..., None]

    def padding_label(self, subject: str) -> int:
        """`subject` starts the message, if that label cannot be used."""
        return self._options.ignore_label

    def describe(self, index: int) -> str:
        return f"{self.images.place(index)}: {self.images.path(index)}"


def pad_to(record: Record, size: Shape, color: np.ndarray, label: int) -> Record:
    """Below and to the right, where it is smaller. The image gets the dtype of `color`."""
    channels, height, width = record.pixels.shape
    size = max(height, size[0]), max(width, size[1])
    pixels, values = np.empty((channels, *size), color.dtype), np.full(size, label, np.float32)
    pixels[...] = color
    pixels[:, :height, :width], values[:height, :width] = record.pixels, record.label.values
    return Record(pixels, record.label._replace(values=values))


class LabelMapTransformer(Transformer):
    """Resizes, pads, crops and mirrors each label map as its image. Adds the images' "sizes"."""

    _source: LabelMapSource

    def read(self, index: int, seed: int) -> Record:
        pixels, label = record = self._source.read(index)
        if not isinstance(self._resize, ResizedCrop):
            require(not self._resize, "labels can follow resized_crop_param, but no fork's resize")
            return record
        window = self._resize.window(pixels.shape[1], pixels.shape[2], Random(seed))
        image = window.take(pixels.transpose(1, 2, 0), self._resize.method)
        values = window.take(label.values[..., None], self._source.crop_interpolation)
        return Record(image.transpose(2, 0, 1), LabelMap(values[..., 0], window.size))

    def store_labels(self, batch: Batch, labels: list[LabelMap], placement: np.ndarray) -> None:
        height, width = self._crop or labels[0].values.shape
        maps = batch.array("labels", (len(labels), 1, height, width), np.float32)
        for target, label, (row, column, mirror) in zip(maps, labels, placement, strict=True):
            part = self._pad_map(label.values)[row : row + height, column : column + width]
            target[0] = part[:, ::-1] if mirror else part
        batch.array("sizes", (len(labels), 2), np.int64)[:] = [each.stored_size for each in labels]

    def _pad_map(self, values: np.ndarray) -> np.ndarray:
        if not self._pad:
            return values
        label = self._source.padding_label("crop_pad pads with")
        return np.pad(values.astype(np.float32), self._pad, constant_values=label)
