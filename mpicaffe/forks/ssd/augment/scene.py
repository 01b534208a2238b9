"""An image on its way through the augmentation."""

from typing import NamedTuple

import numpy as np

Size = tuple[int, int]  # rows, columns


class Scene(NamedTuple):
    """An image on a canvas of one colour. The canvas is only numbers until it is painted."""

    image: np.ndarray  # rows, columns, channels: the part that lies on the canvas
    objects: np.ndarray  # with boxes in fractions of the canvas
    size: Size  # the canvas's
    top: int = 0  # where the image begins
    left: int = 0
    extent: np.ndarray | None = None  # its width and height in the labels' unit, if not 1 and 1

    def window(self, top: int, left: int, size: Size) -> "Scene":
        """Another canvas, which may reach beyond this one. The objects stay as they are."""
        down, right = self.top - top, self.left - left
        rows = slice(max(0, -down), max(0, size[0] - down))
        columns = slice(max(0, -right), max(0, size[1] - right))
        return Scene(self.image[rows, columns], self.objects, size, max(0, down), max(0, right))

    @property
    def is_filled(self) -> bool:
        return self.image.shape[:2] == self.size

    def paint(self, colour: np.ndarray) -> np.ndarray:
        if self.is_filled:
            return self.image
        rows, columns, channels = self.image.shape
        canvas = np.empty((*self.size, channels), self.image.dtype)
        canvas[0] = colour
        canvas[1:] = canvas[0]  # by rows, because NumPy is slow along a last axis of three
        if self.image.size:
            canvas[self.top : self.top + rows, self.left : self.left + columns] = self.image
        return canvas
