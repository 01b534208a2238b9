"""A name_size_file, and which of its images a batch holds."""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from mpicaffe.data.lists import numbered_lines
from mpicaffe.errors import UserError, require
from mpicaffe.layers.base import Layer

# For each net, the images in a batch. Rows of detections do not show it, so their maker notes it.
BATCH_SIZES: WeakKeyDictionary[Any, int] = WeakKeyDictionary()


class ImageList:
    """The test images' names and sizes. `resize` is a resize_param, with which they were read."""

    def __init__(self, path: str, resize: Any) -> None:
        self.names: list[str] = []
        self.sizes: list[tuple[int, int]] = []
        for number, line in numbered_lines(path):
            name, *size = line.rsplit(None, 2)
            if len(size) != 2 or not all(w.isdecimal() and len(w) < 10 and int(w) for w in size):
                raise UserError(
                    f"{path}:{number}: expected a name, a height and a width, not {line[:60]!r}"
                )
            self.names.append(name)
            self.sizes.append((int(size[0]), int(size[1])))
        require(self.names, f"{path}: names no images")
        self._resize, self._seen = resize, 0
        self._is_padded = resize.resize_mode == resize.FIT_LARGE_SIZE_AND_PAD
        require(
            not self._is_padded or (resize.height and resize.width),
            "resize_param needs a height and a width",
        )

    def advance(self, layer: Layer, batch: int) -> int:
        """Call it once in each forward. Returns how many images all ranks had before this batch."""
        cursor = layer.batch_cursor
        if cursor.is_test or layer.context.ranks > 1:
            return cursor.records_before(batch)
        self._seen += batch  # a script's batches may differ in size
        return self._seen - batch

    def in_pixels(self, boxes: np.ndarray, index: int) -> np.ndarray:
        """Boxes in the net's input, as they lie in that image, and clipped to it."""
        (height, width), resize = self.sizes[index], self._resize
        unit = [resize.width_scale, resize.height_scale]
        size = scale = np.array([width, height] * 2, np.float32)
        if self._is_padded:
            canvas = np.array([resize.width, resize.height] * 2, np.float32)
            filled = size * (canvas / size).min() / canvas
            boxes = (boxes - (1 - filled) / 2) / filled
        elif resize.resize_mode == resize.FIT_SMALL_SIZE and all(unit):
            scale = np.array(unit * 2, np.float32)
        return np.clip(boxes.astype(np.float32) * scale, 0, size)
