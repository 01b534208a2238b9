"""Caffe's transform_param: which part of a record is used, and what is subtracted from it."""

from dataclasses import dataclass, field

import numpy as np

from mpicaffe.data.source import Source
from mpicaffe.engines.layout import Shape
from mpicaffe.errors import UserError, format_shape, located, require
from mpicaffe.formats import binaryproto, schema


def _empty() -> np.ndarray:
    return np.empty(0)


@dataclass
class Batch:
    """Crops as they were stored. The engine's Transform makes floats of them in forward."""

    crops: np.ndarray = field(default_factory=_empty)
    placement: np.ndarray = field(default_factory=_empty)  # row, column, mirror
    labels: np.ndarray = field(default_factory=_empty)


class Transformer:
    def __init__(self, options: schema.TransformationParameter, *, training: bool) -> None:
        require(
            not (options.HasField("mean_file") and options.mean_value),
            "give mean_file or mean_value, not both",
        )
        self._options = options
        self._training = training
        self._mean_image = None
        if options.HasField("mean_file"):
            image = binaryproto.read_blob(options.mean_file)
            self._mean_image = image.reshape(-1, *(1, 1, *image.shape)[-2:])

    def crop_shape(self, record_shape: Shape) -> Shape:
        """The shape that a record ends up with, if the options fit it."""
        options, channels = self._options, record_shape[0]
        found = f"has the shape {format_shape(record_shape)}"
        if self._mean_image is not None:
            require(
                self._mean_image.shape == record_shape,
                f"{found}, but the mean file {options.mean_file} "
                f"has {format_shape(self._mean_image.shape)}",
            )
        require(
            len(options.mean_value) in (0, 1, channels),
            f"{found}, but there are {len(options.mean_value)} mean_value entries",
        )
        crop = options.crop_size
        require(crop <= min(record_shape[1:]), f"{found}, which is smaller than crop_size {crop}")
        return (channels, crop, crop) if crop else record_shape

    def mean(self, channels: int) -> np.ndarray:
        if self._mean_image is not None:
            return self._mean_image
        values = np.array(self._options.mean_value or [0.0])
        return np.broadcast_to(values, channels).reshape(-1, 1, 1)

    def fill(self, batch: Batch, source: Source, positions: range, key: int) -> None:
        """Read and crop the records at `positions`. As in Caffe, the first sets the shape."""
        indices = [position % len(source) for position in positions]
        records = [source.read(index) for index in indices]
        shapes = [record.pixels.shape for record in records]
        shape = self._common_shape(source, indices, shapes)
        raw = all(record.pixels.itemsize == 1 for record in records)
        dtype = np.uint8 if raw else np.float32
        if batch.crops.shape != (len(records), *shape) or batch.crops.dtype != dtype:
            batch.crops = np.empty((len(records), *shape), dtype)
        batch.labels = np.array([record.label for record in records])
        batch.placement = self._place(np.array(shapes)[:, 1:] - shape[1:], positions, key)
        _, height, width = shape
        for crop, record, (row, column, _) in zip(
            batch.crops, records, batch.placement.tolist(), strict=True
        ):
            crop[...] = record.pixels[:, row : row + height, column : column + width]

    def _common_shape(self, source: Source, indices: list[int], shapes: list[Shape]) -> Shape:
        common = None
        for shape in dict.fromkeys(shapes):
            with located(source.describe(indices[shapes.index(shape)])):
                cropped = self.crop_shape(shape)
                if common not in (None, cropped):
                    raise UserError(
                        f"has the shape {format_shape(shape)}, "
                        f"but its batch starts with {format_shape(shapes[0])}"
                    )
                common = cropped
        assert common is not None
        return common

    def _place(self, slack: np.ndarray, positions: range, key: int) -> np.ndarray:
        placement = np.zeros((len(positions), 3), np.int64)
        placement[:, :2] = slack // 2
        if self._options.mirror or (self._training and self._options.crop_size):
            # Philox is counter-based: each step gives the four words of one position.
            words = np.random.Philox(key=key, counter=positions.start).random_raw(
                4 * len(positions)
            )
            draws = (words.reshape(-1, 4) >> np.uint64(1)).astype(np.int64)
            if self._training:
                placement[:, :2] = draws[:, :2] % (slack + 1)
            if self._options.mirror:
                placement[:, 2] = draws[:, 2] % 2
        return placement
