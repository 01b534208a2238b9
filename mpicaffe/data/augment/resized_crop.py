"""resized_crop_param: a random window in training, and the matching scale in a test."""

import math
from random import Random
from typing import NamedTuple

import numpy as np

from mpicaffe.data.augment.options import ATTEMPTS, area_and_aspect, check_ranges
from mpicaffe.data.images import resize_image
from mpicaffe.engines.layout import Shape
from mpicaffe.errors import format_shape, require
from mpicaffe.formats import schema

# LINEAR shrinks fine patterns into false coarse ones, beyond the first factor. AREA does not, but
# is slow unless it halves. Up to the second, LINEAR to twice the size and then AREA is as good.
_PLAIN_FACTOR, _HALVING_FACTOR = 1.2, 2.5


class Window(NamedTuple):
    """A part of an image, and the size that it gets."""

    rows: slice
    columns: slice
    size: Shape

    def take(self, image: np.ndarray, method: str = "") -> np.ndarray:
        """Of rows x columns x channels. `method` is as in `resize_image`: NEAREST for a mask."""
        part = image[self.rows, self.columns]
        height, width = self.size
        factor = max(part.shape[0] / height, part.shape[1] / width)
        if method or factor <= _PLAIN_FACTOR:
            return resize_image(part, height, width, method or "LINEAR")
        if factor <= _HALVING_FACTOR:
            part = resize_image(part, 2 * height, 2 * width)
        return resize_image(part, height, width, "AREA")


class ResizedCrop:
    """A `Resize`. In a test, the crop of the centre is still to come."""

    def __init__(
        self, options: schema.ResizedCropParameter, crop: Shape | None, *, training: bool
    ) -> None:
        require(crop, "resized_crop_param needs a crop_size")
        check_ranges(options, "resized_crop_param")
        require(0 < options.center_fraction <= 1, "center_fraction must be above 0, and at most 1")
        self._options, self._crop, self._training = options, crop or (), training
        # As a float32, 0.8 is a little more than that, and would make 39 of 32 / 0.8.
        self._cover = [int(side / options.center_fraction + 1e-3) for side in self._crop]
        name = schema.ResizeParameter.Interp_mode.Name(options.interp_mode)
        self.method = name if options.HasField("interp_mode") else ""

    def __call__(self, image: np.ndarray, rng: Random) -> np.ndarray:
        return self.window(image.shape[0], image.shape[1], rng).take(image, self.method)

    def window(self, height: int, width: int, rng: Random) -> Window:
        if not self._training:
            return Window(slice(0, height), slice(0, width), self.scaled_size(height, width))
        top, left, rows, columns = self._draw(height, width, rng)
        return Window(slice(top, top + rows), slice(left, left + columns), self._crop)

    def scaled_size(self, height: int, width: int) -> Shape:
        """Of an image in a test."""
        rows, columns = self._cover
        return max(rows, height * columns // width), max(columns, width * rows // height)

    def describe(self) -> str:
        """Where pixels go, which leaves out how they are interpolated."""
        if self._training:
            ranges = self._options
            areas = f"{ranges.min_area_ratio:g} to {ranges.max_area_ratio:g} of the area"
            aspects = f"aspect ratio {ranges.min_aspect_ratio:g} to {ranges.max_aspect_ratio:g}"
            return f"{areas}, of {aspects}, resized to {format_shape(self._crop)}"
        if self._cover[0] == self._cover[1]:
            return f"scaled to a short side of {self._cover[0]}"
        return f"scaled to cover {format_shape(self._cover)}"

    def _draw(self, height: int, width: int, rng: Random) -> tuple[int, int, int, int]:
        ranges = self._options
        for _ in range(ATTEMPTS):
            share, aspect = area_and_aspect(ranges, rng.random(), rng.random())
            area = share * height * width
            rows, columns = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
            if 0 < rows <= height and 0 < columns <= width:
                top = int((height - rows + 1) * rng.random())
                return top, int((width - columns + 1) * rng.random()), rows, columns
        # The largest central window whose proportions are allowed.
        rows = min(height, max(1, round(width / ranges.min_aspect_ratio)))
        columns = min(width, max(1, round(height * ranges.max_aspect_ratio)))
        return (height - rows) // 2, (width - columns) // 2, rows, columns
