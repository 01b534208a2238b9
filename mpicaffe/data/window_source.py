"""Foreground and background windows, drawn at random and warped to one size."""

import math
from random import Random
from typing import NamedTuple

import numpy as np

from mpicaffe.data.augment.appearance import appearance_steps
from mpicaffe.data.augment.framing import Framing
from mpicaffe.data.batch import Batch, BatchRequest
from mpicaffe.data.images import read_image, resize_image
from mpicaffe.data.transformer import mean_part, mean_values, read_mean_image, std_values
from mpicaffe.data.window_file import read_window_file
from mpicaffe.errors import UserError, located, require
from mpicaffe.formats import schema

_float = np.float32  # Caffe rounds from single precision
_Area = tuple[slice, ...]  # of a window's channels, rows and columns
_WHOLE: _Area = (slice(None),)


class _Span(NamedTuple):
    """A window along one axis."""

    pixels: slice  # of the image
    size: int  # of those pixels, once warped
    before: int  # the warped margins that lie outside the image
    after: int


class WindowSource:
    def __init__(
        self,
        options: schema.WindowDataParameter,
        transform: schema.TransformationParameter,
        dtype: np.dtype,
        *,
        training: bool,
    ) -> None:
        self._options, self._dtype, self._training = options, dtype, training
        self._size, self._mirrors = transform.crop_size, transform.mirror
        require(self._size, "transform_param.crop_size is missing")
        require(2 * options.context_pad < self._size, "context_pad must be under half of crop_size")
        require(options.crop_mode in ("warp", "square"), 'crop_mode must be "warp" or "square"')
        require(0 <= options.fg_fraction <= 1, "fg_fraction must lie between 0 and 1")
        self._images, channels, windows, overlaps = read_window_file(
            options.source, options.root_folder
        )
        require(channels == 3, f"{options.source}: gives {channels} channels, but windows have 3")
        self.shape = (channels, self._size, self._size)
        is_foreground = overlaps >= options.fg_threshold
        self._foreground = windows[is_foreground]
        self._background = windows[~is_foreground & (overlaps < options.bg_threshold)]
        self._background[:, 2] = 0
        self._backgrounds = options.batch_size - int(
            _float(options.batch_size) * options.fg_fraction
        )
        self._check_windows()
        image = read_mean_image(transform)
        if image is None:
            mean = np.broadcast_to(mean_values(transform, channels), self.shape)
        else:
            margin = (image.shape[2] - self._size) // 2  # Caffe takes the width's for both axes
            mean = mean_part(image, transform.mean_file, self.shape, margin, margin)
        self._mean = mean.astype(dtype)
        self._scales = (options.scale / std_values(transform, channels)).astype(dtype)
        self._blank = mean.round().clip(0, 255).astype(np.uint8, order="C")
        self._framing = Framing(transform, training=training)
        self._reframes = bool(self._framing.resize or (training and self._framing.pad))
        self._appearance = appearance_steps(transform, self._mean) if training else []

    def __len__(self) -> int:
        return len(self._foreground) + len(self._background)

    def fill(self, batch: Batch, request: BatchRequest) -> None:
        """The background windows come first."""
        draws = request.draws().tolist()
        data = batch.array("data", (len(draws), *self.shape), self._dtype)
        labels = batch.array("labels", (len(draws),), np.int32)
        crops, areas = np.empty(data.shape, np.uint8), [_WHOLE] * len(draws)

        def cut(items: range) -> None:
            for item in items:
                windows = self._background if item < self._backgrounds else self._foreground
                line, image, labels[item], *corners = windows[
                    draws[item][0] % len(windows)
                ].tolist()
                with located(self._images.place(image)):
                    pixels = read_image(self._images.path(image))
                with located(f"{self._options.source}:{line}"):
                    mirror = self._mirrors and draws[item][2] % 2
                    areas[item] = self._warp(pixels, corners, mirror, crops[item])
                if self._reframes:
                    self._reframe(crops[item], Random(draws[item][1]))
                    areas[item] = _WHOLE

        def normalize(items: range) -> None:
            for item in items:
                out, inside = data[item], areas[item]
                out[...] = 0
                out[inside] = (crops[item][inside] - self._mean[inside]) * self._scales

        request.workers.run(cut, range(len(draws)))
        for step in self._appearance:
            step(crops, request)
        request.workers.run(normalize, range(len(draws)))

    def _reframe(self, crop: np.ndarray, rng: Random) -> None:
        """Treat a warped window as Data treats an image."""
        (image,) = self._framing([crop.transpose(1, 2, 0)], rng)
        slack = (side - self._size for side in image.shape[:2])
        top, left = (int((n + 1) * rng.random()) if self._training else n // 2 for n in slack)
        crop[...] = image[top : top + self._size, left : left + self._size].transpose(2, 0, 1)

    def _check_windows(self) -> None:
        source = self._options.source
        require(
            len(self._foreground) or self._backgrounds == self._options.batch_size,
            f"{source}: no window has an overlap of fg_threshold or more",
        )
        require(
            len(self._background) or not self._backgrounds,
            f"{source}: no window has an overlap under bg_threshold",
        )
        for line in self._foreground[self._foreground[:, 2] < 1, 0][:1]:
            raise UserError(f"{source}:{line}: a foreground window needs a class of 1 or more")

    def _warp(self, image: np.ndarray, corners: list[int], mirror: int, out: np.ndarray) -> _Area:
        """Fill `out` with bytes. Returns the part in the image; the rest gets the mean."""
        x1, y1, x2, y2 = corners
        height, width = image.shape[:2]
        fault = f"the window does not lie in its image of {width} x {height} pixels"
        require(x1 <= x2 and y1 <= y2, "the window's corners are in the wrong order")
        is_square = self._options.crop_mode == "square"
        if self._options.context_pad or is_square:
            side = max(x2 - x1, y2 - y1) + 1 if is_square else 0
            rows, columns = self._widen(y1, y2, side, height), self._widen(x1, x2, side, width)
        else:
            require(min(x1, y1) >= 0 and x2 < width and y2 < height, fault)
            rows = _Span(slice(y1, y2 + 1), self._size, 0, 0)
            columns = _Span(slice(x1, x2 + 1), self._size, 0, 0)
        top, left = rows.before, columns.after if mirror else columns.before
        height, width = min(rows.size, self._size - top), min(columns.size, self._size - left)
        require(min(height, width) > 0, fault)
        warped = resize_image(image[rows.pixels, columns.pixels], height, width).transpose(2, 0, 1)
        inside = np.s_[:, top : top + height, left : left + width]
        out[...] = self._blank
        out[inside] = warped[..., :: -1 if mirror else 1]
        return inside

    def _widen(self, first: int, last: int, side: int, limit: int) -> _Span:
        """Add the context that becomes `context_pad` pixels, and clip to the image."""
        half = _float(last - first + 1) / 2
        centre = _float(first) + half
        growth = _float(self._size) / _float(self._size - 2 * self._options.context_pad)
        reach = (_float(side) / 2 if side else half) * growth
        first, last = _round(centre - reach), _round(centre + reach)
        before, after = max(0, -first), max(0, last + 1 - limit)
        scale = _float(self._size) / _float(last - first + 1)
        pixels = slice(first + before, last + 1 - after)
        lengths = (pixels.stop - pixels.start, before, after)
        return _Span(pixels, *(_round(_float(length) * scale) for length in lengths))


def _round(value: np.floating) -> int:
    """Halves go away from zero, as in C."""
    return int(math.copysign(math.floor(abs(float(value)) + 0.5), value))
