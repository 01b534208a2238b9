"""Caffe's transform_param: which part of a record is used, and what is subtracted from it."""

from random import Random

import numpy as np

from mpicaffe.data import resizing
from mpicaffe.data.batch import Batch, Request
from mpicaffe.data.source import Record, Source
from mpicaffe.engines.layout import Shape
from mpicaffe.errors import UserError, format_shape, require
from mpicaffe.formats import binaryproto, schema


def read_mean_image(options: schema.TransformationParameter) -> np.ndarray | None:
    """Channels x rows x columns."""
    if not options.HasField("mean_file"):
        return None
    require(not options.mean_value, "give mean_file or mean_value, not both")
    image = binaryproto.read_blob(options.mean_file)
    return image.reshape(-1, *(1, 1, *image.shape)[-2:])


def mean_values(options: schema.TransformationParameter, channels: int) -> np.ndarray:
    """Channels x 1 x 1."""
    count = len(options.mean_value)
    require(
        count in (0, 1, channels),
        f"there are {count} mean_value entries for {channels} channel(s)",
    )
    return np.broadcast_to(np.array(options.mean_value or [0.0]), channels).reshape(-1, 1, 1)


def mean_part(image: np.ndarray, path: str, shape: Shape, top: int, left: int) -> np.ndarray:
    """One part of a mean image, for crops that have no place of their own in it."""
    part = image[:, top : top + shape[1], left : left + shape[2]]
    require(
        part.shape == shape and min(top, left) >= 0,
        f"the mean file {path} has {format_shape(image.shape)}, "
        f"which does not cover crops of {format_shape(shape)}",
    )
    return part


class _FloatRecord(Exception):
    """A record of floats has turned up in a batch of bytes."""


class Transformer:
    """Fills a batch with "crops" as they were stored, their "placement" (row, column, mirror)
    and "labels". The engine's Transform makes floats of the crops in forward.
    """

    def __init__(
        self, options: schema.TransformationParameter, source: Source, *, training: bool
    ) -> None:
        self._options = options
        self._source = source
        self._training = training
        crop = options.crop_size, options.crop_size
        self._crop = crop if all(crop) else None
        self._resize = resizing.choose_resize(options, self._crop)
        self._mean_image = read_mean_image(options)
        self._centres_mean = resizing.resizes_as_nvcaffe(options)
        first = self._read(0, 0)
        self._channels = len(first.pixels)
        self.shape = self._crop_shape(first.pixels.shape, 0)  # of the first record's crop
        if self._mean_image is None:
            self.mean = mean_values(options, self.shape[0])
        elif self._centres_mean:
            _, top, left = np.subtract(self._mean_image.shape, self.shape) // 2
            self.mean = mean_part(self._mean_image, options.mean_file, self.shape, top, left)
        else:
            self.mean = self._mean_image

    def fill(self, batch: Batch, request: Request) -> None:
        """As in Caffe, the batch's first record sets its shape."""
        first = self._read(request.indices[0], _first_seed(request))
        try:
            self._fill(batch, request, first, first.pixels.dtype)
        except _FloatRecord:
            self._fill(batch, request, first, np.dtype(np.float32))

    def _fill(self, batch: Batch, request: Request, first: Record, dtype: np.dtype) -> None:
        indices, count, first_shape = request.indices, len(request.indices), first.pixels.shape
        shape = _, height, width = self._crop_shape(first_shape, indices[0])
        crops = batch.array("crops", (count, *shape), dtype)
        placement = batch.array("placement", (count, 3), np.int64)
        labels = [0] * count
        corners = [(0, 0)] * count
        is_random = self._training and self._crop
        draws = request.draws() if is_random or self._options.mirror else np.zeros((count, 4), int)
        words = draws[:, :2].tolist()
        seed = _first_seed(request)

        def work(items: range) -> None:
            for item in items:
                pixels, labels[item] = self._read(indices[item], seed + item) if item else first
                if pixels.itemsize > dtype.itemsize:
                    raise _FloatRecord
                found = pixels.shape
                if found != first_shape and self._crop_shape(found, indices[item]) != shape:
                    raise UserError(
                        f"{self._source.describe(indices[item])}: has the shape "
                        f"{format_shape(found)}, but its batch starts with "
                        f"{format_shape(first_shape)}"
                    )
                if found != shape:
                    rows, columns = found[1] - height, found[2] - width
                    if is_random:
                        row, column = words[item][0] % (rows + 1), words[item][1] % (columns + 1)
                    else:
                        row, column = rows // 2, columns // 2
                    corners[item] = row, column
                    pixels = pixels[:, row : row + height, column : column + width]
                crops[item] = pixels

        request.workers.run(work, range(count))
        placement[:, :2] = 0 if self._centres_mean or self._mean_image is None else corners
        placement[:, 2] = draws[:, 2] % 2 if self._options.mirror else 0
        batch.array("labels", (count,), np.int32)[:] = labels

    def _read(self, index: int, seed: int) -> Record:
        record = self._source.read(index)
        if self._resize is None:
            return record
        try:
            image = self._resize(record.pixels.transpose(1, 2, 0), Random(seed))
        except UserError as error:
            raise UserError(f"{self._source.describe(index)}: {error}") from None
        return Record(image.transpose(2, 0, 1), record.label)

    def _crop_shape(self, found: Shape, index: int) -> Shape:
        """The shape that a record ends up with, if the options fit it."""
        channels, height, width = found
        cropped = (channels, *self._crop) if self._crop else found
        mean = None if self._centres_mean else self._mean_image
        if mean is not None and mean.shape != found:
            fault = f"but the mean file {self._options.mean_file} has {format_shape(mean.shape)}"
        elif height < cropped[1] or width < cropped[2]:
            fault = f"which is smaller than the crop of {format_shape(cropped[1:])}"
        elif channels != self._channels:
            fault = (
                f"but the first record has {self._channels} channel(s) "
                "(for encoded images, set force_color or force_gray)"
            )
        else:
            return cropped
        raise UserError(
            f"{self._source.describe(index)}: has the shape {format_shape(found)}, {fault}"
        )


def _first_seed(request: Request) -> int:
    """For the resize of the batch's first record. Each later position adds one."""
    return (request.key << 64) + request.positions.start
