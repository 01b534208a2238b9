"""A YOLO head: in each cell of a grid, for each anchor, a box, its objectness and its classes.

A box is a centre and a size, in fractions of the image. Those four numbers lie along an array's
first axis, since NumPy is slow along a short last one.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mpicaffe.core.blob import Blob
from mpicaffe.engines.layout import Layout
from mpicaffe.errors import UserError, format_shape, require

OBJECTNESS, FIRST_CLASS = 4, 5  # among an anchor's channels, which begin with the box


def sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-np.maximum(x, -80)))


def softmax(rows: np.ndarray) -> np.ndarray:
    powers = np.exp(rows - rows.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def read_anchors(biases: Sequence[float], mask: Sequence[int], cell: int = 1) -> np.ndarray:
    """The widths and the heights of the anchors that `mask` names, in cells of `cell` pixels."""
    sizes = np.array(biases, float)
    require(
        len(sizes) % 2 == 0 and (np.isfinite(sizes) & (sizes > 0)).all(),
        "biases must be a width and a height, above 0, for each anchor",
    )
    last = max(mask, default=0)
    require(
        last < len(sizes) // 2,
        f"anchor {last} (counted from 0) is needed, but biases has only {len(sizes) // 2} pairs",
    )
    require(cell, "anchors_scale must be above 0")
    return sizes.reshape(-1, 2)[list(mask)].T / cell


@dataclass(frozen=True)
class Grid:
    """A slot is the place of one box. They are numbered by image, row, column and anchor."""

    shape: tuple[int, int, int, int]  # the counts of those
    anchors: np.ndarray  # as `read_anchors` gives them
    classes: int

    @classmethod
    def of(cls, blob: Blob, name: str, anchors: np.ndarray, classes: int) -> "Grid":
        count = anchors.shape[1]
        channels = count * (FIRST_CLASS + classes)
        require(count and classes, "needs at least one class, and one box in a cell")
        if len(blob.shape) != 4 or blob.shape[1] != channels or not blob.count:
            raise UserError(
                f"{count} boxes in a cell and {classes} classes need images of {count} x "
                f'(5 + {classes}) = {channels} channels, but "{name}" is '
                f"{format_shape(blob.shape)}; the background is no class here"
            )
        return cls((blob.shape[0], blob.shape[2], blob.shape[3], count), anchors, classes)

    @property
    def cells(self) -> np.ndarray:
        """Across and down, as a column."""
        return np.array([[self.shape[2]], [self.shape[1]]])

    def rows(self, blob: Blob) -> np.ndarray:
        """The values, with a row for each slot."""
        return self.as_rows(blob.values.read(Layout.CHANNELS_LAST))

    def as_rows(self, channels_last: np.ndarray) -> np.ndarray:
        return channels_last.transpose(0, 2, 3, 1).reshape(-1, FIRST_CLASS + self.classes)

    def cell_of(self, boxes: np.ndarray) -> np.ndarray:
        """The columns and rows of their centres."""
        scaled = np.multiply(boxes[:2], self.cells, dtype=np.float32)  # rounded as in the fork
        return np.minimum(scaled.astype(np.intp), self.cells - 1)

    def slots(self, images: np.ndarray, boxes: np.ndarray, anchors: np.ndarray) -> np.ndarray:
        columns, rows = self.cell_of(boxes)
        return np.asarray(np.ravel_multi_index((images, rows, columns, anchors), self.shape))

    def decode(self, codes: np.ndarray, slots: np.ndarray) -> np.ndarray:
        """The boxes that those slots' first four channels describe."""
        _, rows, columns, anchors = np.unravel_index(slots, self.shape)
        centres = np.array([columns, rows]) + sigmoid(codes[:2])
        sizes = np.exp(codes[2:4]) * self.anchors[:, anchors]
        return np.concatenate([centres / self.cells, sizes / self.cells])

    def errors(self, codes: np.ndarray, boxes: np.ndarray, slots: np.ndarray) -> np.ndarray:
        """How far the codes are from the boxes': after the sigmoid, and before the exponential."""
        offsets = boxes[:2] * self.cells - self.cell_of(boxes)
        ratios = boxes[2:] * self.cells / self.anchors[:, slots % self.shape[3]]
        return np.concatenate([sigmoid(codes[:2]) - offsets, codes[2:4] - np.log(ratios)])
