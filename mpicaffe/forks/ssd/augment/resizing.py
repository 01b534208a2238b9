"""resize_param: bringing an image and its boxes to the net's size."""

import math
from random import Random
from typing import Any

import numpy as np

from mpicaffe.data.images import MAX_PIXELS, resize_image
from mpicaffe.errors import require
from mpicaffe.forks.ssd.augment.scene import Scene, Size
from mpicaffe.forks.ssd.records import BOX

_MARGIN = 4  # pixels that the widest interpolation reaches
_PAD_MODES = {"MIRRORED": "reflect", "REPEAT_NEAREST": "edge"}


def as_colour(values: Any, image: np.ndarray, field: str) -> np.ndarray:
    """A pixel for the image, from one value or one for each channel."""
    channels = image.shape[2]
    require(
        len(values) in (1, channels),
        f"there are {len(values)} {field} entries for {channels} channel(s) "
        "(for encoded images, set force_color or force_gray)",
    )
    colour = np.array(values, float)
    return np.rint(colour).clip(0, 255) if image.dtype == np.uint8 else colour


class Resize:
    def __init__(self, options: Any) -> None:
        self.size: Size = options.height, options.width
        require(all(self.size), "resize_param needs a height and a width")
        require(
            math.prod(self.size) <= MAX_PIXELS, f"resize_param is limited to {MAX_PIXELS} pixels"
        )
        require(np.isfinite(list(options.pad_value)).all(), "pad_value must be finite")
        self._options = options
        self._methods = [options.Interp_mode.Name(mode) for mode in options.interp_mode]
        self._pads = options.resize_mode == options.FIT_LARGE_SIZE_AND_PAD
        self._covers = options.resize_mode == options.FIT_SMALL_SIZE
        unit = options.width_scale, options.height_scale
        self._unit = unit if self._covers and all(unit) else None  # of boxes, if not the image

    def __call__(self, scene: Scene, colour: np.ndarray, rng: Random) -> Scene:
        """`colour` is the canvas's."""
        methods = self._methods or ["LINEAR"]
        exact = self._scaled_size(scene.size)
        rows, columns = (max(1, int(side)) for side in exact)
        image = _scale(scene, (rows, columns), colour, methods[int(rng.random() * len(methods))])
        objects = scene.objects.copy()
        filled = np.array([exact[1] / self.size[1], exact[0] / self.size[0]] * 2)
        if not self._pads:
            filled[:] = 1
        boxes = np.clip(objects[:, BOX] * filled, [0, 0, -np.inf, -np.inf], [np.inf, np.inf, 1, 1])
        objects[:, BOX] = boxes + (1 - filled) / 2
        image = self._pad(image) if self._pads else image
        extent = np.divide(exact[::-1], self._unit) if self._unit else None
        return Scene(image, objects, image.shape[:2], extent=extent)

    def _scaled_size(self, old: Size) -> tuple[float, float]:
        """In the fork's single precision, which decides where a size is rounded down."""
        if not (self._pads or self._covers):
            return self.size
        height, width = np.float32(self.size[0]), np.float32(self.size[1])
        aspect = np.float32(old[1]) / np.float32(old[0])
        fits_width = aspect > width / height if self._pads else aspect < width / height
        rows, columns = (width / aspect, width) if fits_width else (height, aspect * height)
        return float(rows), float(columns)

    def _pad(self, image: np.ndarray) -> np.ndarray:
        options = self._options
        down, across = (new - old for new, old in zip(self.size, image.shape, strict=False))
        if options.pad_mode == options.CONSTANT:
            colour = as_colour(options.pad_value or [0], image, "pad_value")
            return Scene(image, np.empty(0), self.size, down // 2, across // 2).paint(colour)
        margins = [(gap // 2, gap - gap // 2) for gap in (down, across, 0)]
        mode: Any = _PAD_MODES[options.Pad_mode.Name(options.pad_mode)]
        return np.pad(image, margins, mode)


def _scale(scene: Scene, size: Size, colour: np.ndarray, method: str) -> np.ndarray:
    """Of a canvas that shrinks, only the image and a margin around it are painted and resized.

    That moves the image by half a pixel of the canvas at most.
    """
    if scene.is_filled or scene.size[0] < size[0] or scene.size[1] < size[1]:
        return resize_image(scene.paint(colour), *size, method)
    if not scene.image.size:
        return scene._replace(size=size).paint(colour)
    old, new = np.array(scene.size), np.array(size)
    step, start = old / new, np.array([scene.top, scene.left])
    near = np.floor((start - _MARGIN) / step).clip(0, new)
    far = np.ceil((start + scene.image.shape[:2] + _MARGIN) / step).clip(0, new)
    top, left, bottom, right = np.rint([*near * step, *far * step]).astype(int).tolist()
    part = scene.window(top, left, (bottom - top, right - left)).paint(colour)
    row, column, rows, columns = (int(value) for value in (*near, *far - near))
    image = resize_image(part, rows, columns, method)
    return Scene(image, scene.objects, size, row, column).paint(colour)
