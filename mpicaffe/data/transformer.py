"""Caffe's transform_param: which part of a record is used, and what is subtracted from it."""

from random import Random
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mpicaffe.data import resizing
from mpicaffe.data.augment.appearance import appearance_steps
from mpicaffe.data.augment.resized_crop import ResizedCrop
from mpicaffe.data.batch import Batch, BatchRequest
from mpicaffe.data.finite import require_finite
from mpicaffe.data.source import Record, Source, Stack
from mpicaffe.engines.layout import Shape
from mpicaffe.engines.operations import TransformSpec
from mpicaffe.errors import UserError, format_shape, require
from mpicaffe.formats import binaryproto, schema
from mpicaffe.log import log

_SMALL_RECORD = 1 << 14  # bytes, under which a record costs more in calls than in copying
_Cropped = tuple[Any, list[Any]]  # the corner of each crop, and the labels


def read_mean_image(options: schema.TransformationParameter) -> np.ndarray | None:
    """Channels x rows x columns."""
    if not options.HasField("mean_file"):
        return None
    require(not options.mean_value, "give mean_file or mean_value, not both")
    image = binaryproto.read_blob(options.mean_file)
    image = image.reshape(-1, *(1, 1, *image.shape)[-2:])
    require_finite(image, lambda channel: f"{options.mean_file}: channel {channel}")
    return image


def mean_values(options: schema.TransformationParameter, channels: int) -> np.ndarray:
    """Channels x 1 x 1."""
    count = len(options.mean_value)
    require(
        count in (0, 1, channels),
        f"there are {count} mean_value entries for {channels} channel(s)",
    )
    values = np.array(options.mean_value or [0.0])
    require_finite(values, lambda _: "mean_value")
    return np.broadcast_to(values, channels).reshape(-1, 1, 1)


def std_values(options: schema.TransformationParameter, channels: int) -> np.ndarray:
    """Channels x 1 x 1."""
    count = len(options.std_value)
    require(
        count in (0, 1, channels), f"there are {count} std_value entries for {channels} channel(s)"
    )
    require(
        all(0 < std < np.inf for std in options.std_value), "std_value must be a number above 0"
    )
    return np.broadcast_to(list(options.std_value) or 1.0, channels).reshape(-1, 1, 1)


def transform_spec(options: schema.TransformationParameter, channels: int) -> TransformSpec:
    return TransformSpec(tuple((options.scale / std_values(options, channels)).ravel().tolist()))


def padded(pixels: np.ndarray, pad: int) -> np.ndarray:
    """With zeros around the last two axes. `np.pad` takes ten times as long for a small image."""
    if not pad:
        return pixels
    *others, height, width = pixels.shape
    result = np.zeros((*others, height + 2 * pad, width + 2 * pad), pixels.dtype)
    result[..., pad:-pad, pad:-pad] = pixels
    return result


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
        self,
        options: schema.TransformationParameter,
        source: Source,
        *,
        training: bool,
        resize: resizing.Resize | None = None,  # in place of those that `options` can ask for
    ) -> None:
        self._options = options
        self._source = source
        crop = options.crop_h or options.crop_size, options.crop_w or options.crop_size
        require(all(crop) or not any(crop), "give both crop_h and crop_w, or a crop_size")
        self._crop = crop if all(crop) else None
        self._pad = options.crop_pad if training or self._crop else 0
        self._crops_at_random = training and bool(self._crop or self._pad)
        self._resize = resize or resizing.choose_resize(options, self._crop, training=training)
        self._mean_image = read_mean_image(options)
        is_resized_crop = isinstance(self._resize, ResizedCrop)
        self._centres_mean = is_resized_crop or resizing.resizes_as_nvcaffe(options)
        first = self.read(0, 0)
        self._channels = len(first.pixels)
        self._reads_stacks = not self._resize and first.pixels.nbytes < _SMALL_RECORD
        self.shape = self._crop_shape(first.pixels.shape, 0)  # of the first record's crop
        self.holds_floats = first.pixels.dtype.kind == "f"
        if options.std_value and not self.holds_floats and 0 < max(options.mean_value or [0]) < 1:
            log.warning(
                "mean_value is below 1, but pixels go from 0 to 255, and scale comes last: "
                "multiply PyTorch's mean and deviation by 255, and give them as B, G, R"
            )
        self.geometry = self._describe_geometry(first.pixels.shape)
        if self._mean_image is None:
            self.mean = mean_values(options, self.shape[0])
        elif self._centres_mean:
            _, top, left = np.subtract(self._mean_image.shape, self.shape) // 2
            self.mean = mean_part(self._mean_image, options.mean_file, self.shape, top, left)
        else:
            margins = (0, 0), (self._pad, self._pad), (self._pad, self._pad)
            self.mean = np.pad(self._mean_image, margins, "edge")
        self.appearance = appearance_steps(options, self.mean) if training else []
        resizes_at_random = self._resize and not is_resized_crop
        self.is_random = bool(
            self._crops_at_random or options.mirror or resizes_at_random or self.appearance
        )

    def fill(self, batch: Batch, request: BatchRequest) -> None:
        count = len(request.indices)
        needs_draws = self._crops_at_random or self._options.mirror
        draws = request.draws() if needs_draws else np.zeros((count, 4), np.int64)
        stack = self._source.read_stack(request.indices) if self._reads_stacks else None
        if stack is None:
            self._reads_stacks = False
            corners, labels = self._crop_records(batch, request, draws)
        else:
            corners, labels = self._crop_stack(batch, stack, request.indices[0], draws)
        placement = batch.array("placement", (count, 3), np.int64)
        placement[:, :2] = corners
        placement[:, 2] = draws[:, 2] % 2 if self._options.mirror else 0
        self.store_labels(batch, labels, placement)
        if self._centres_mean:  # which then has the size of a crop
            placement[:, :2] = 0
        batch.corners = np.asarray(corners) if self._crops_at_random else None
        for step in self.appearance:
            step(batch.filled("crops"), request)

    def store_labels(self, batch: Batch, labels: list[Any], placement: np.ndarray) -> None:
        batch.array("labels", (len(labels),), np.float64)[:] = labels

    def _describe_geometry(self, first: Shape) -> dict[str, str]:
        geometry = {"mirror": "true"} if self._options.mirror else {}
        slack = np.subtract(first, self.shape)[1:] + 2 * self._pad
        if self._crops_at_random and slack.any():
            geometry["the margin that a random crop leaves"] = format_shape(slack)
        if self._crops_at_random and self._pad:
            geometry["crop_pad"] = str(self._pad)
        if not self._resize:
            return geometry
        sizes = format_shape(self._source.read(0).pixels.shape[1:])
        if isinstance(self._resize, ResizedCrop):
            geometry["the resized crop"] = f"{self._resize.describe()} from {sizes}"
        else:
            geometry["a random resize"] = f"{resizing.describe_resize(self._options)} from {sizes}"
        return geometry

    def _crop_stack(self, batch: Batch, stack: Stack, index: int, draws: np.ndarray) -> _Cropped:
        shape = self._crop_shape(stack.pixels.shape[1:], index)
        pixels = padded(stack.pixels, self._pad)
        crops = batch.array("crops", (len(pixels), *shape), np.uint8)
        if pixels.shape == crops.shape:
            crops[...] = pixels
            return 0, stack.labels
        corners = self._offset(draws[:, :2], np.subtract(pixels.shape[2:], shape[1:]))
        windows = sliding_window_view(pixels, shape, (1, 2, 3))[:, 0]  # by image, row and column
        crops[...] = windows[np.arange(len(pixels)), corners[..., 0], corners[..., 1]]
        return corners, stack.labels

    def _crop_records(
        self, batch: Batch, request: BatchRequest, draws: np.ndarray, dtype: Any = None
    ) -> _Cropped:
        """As in Caffe, the batch's first record sets its shape."""
        indices, count = request.indices, len(request.indices)
        seed = (request.key << 64) + request.positions.start  # each position has its own
        first = self.read(indices[0], seed)
        first_shape = first.pixels.shape
        shape = _, height, width = self._crop_shape(first_shape, indices[0])
        crops = batch.array("crops", (count, *shape), dtype or first.pixels.dtype)
        labels, corners, words = [0.0] * count, [(0, 0)] * count, draws.tolist()

        def work(items: range) -> None:
            for item in items:
                pixels, labels[item] = self.read(indices[item], seed + item) if item else first
                if pixels.itemsize > crops.itemsize:
                    raise _FloatRecord
                found = pixels.shape
                if found != first_shape and self._crop_shape(found, indices[item]) != shape:
                    fault = f"but its batch starts with {format_shape(first_shape)}"
                    raise self._misfit(indices[item], found, fault)
                pixels = padded(pixels, self._pad)
                row = self._offset(words[item][0], pixels.shape[1] - height)
                column = self._offset(words[item][1], pixels.shape[2] - width)
                corners[item] = row, column
                crops[item] = pixels[:, row : row + height, column : column + width]

        try:
            request.workers.run(work, range(count))
        except _FloatRecord:
            return self._crop_records(batch, request, draws, np.float32)
        if 0 in request.finite_tops:
            require_finite(crops, lambda item: self._source.describe(indices[item]))
        return corners, labels

    def _offset(self, draw: Any, slack: Any) -> Any:
        """Where a crop starts on one axis. Takes integers, or arrays of them."""
        return draw % (slack + 1) if self._crops_at_random else slack // 2

    def read(self, index: int, seed: int) -> Record:
        """A record as it is before the crop. `seed` is its position's."""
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
        elif self._pad >= min(height, width):
            fault = f"so a crop_pad of {self._pad} could leave nothing of it in a crop"
        elif height + 2 * self._pad < cropped[1] or width + 2 * self._pad < cropped[2]:
            fault = f"which is smaller than the crop of {format_shape(cropped[1:])}"
        elif channels != self._channels:
            fault = (
                f"but the first record has {self._channels} channel(s) "
                "(for encoded images, set force_color or force_gray)"
            )
        else:
            return cropped
        raise self._misfit(index, found, fault)

    def _misfit(self, index: int, shape: Shape, fault: str) -> UserError:
        place = self._source.describe(index)
        return UserError(f"{place}: has the shape {format_shape(shape)}, {fault}")
