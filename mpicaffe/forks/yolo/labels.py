"""The label blob of YOLO's losses: for each image, rows of class, centre x, y, width and height."""

from typing import NamedTuple

import numpy as np

from mpicaffe.errors import UserError

COLUMNS = 5
ROWS = 300  # of an image, unless one in the batch has more objects


class Objects(NamedTuple):
    """In the order of their images."""

    images: np.ndarray
    classes: np.ndarray
    boxes: np.ndarray  # as in `grid`

    def pick(self, which: np.ndarray) -> "Objects":
        return Objects(self.images[which], self.classes[which], self.boxes[:, which])


def read_objects(blob: np.ndarray, classes: int) -> Objects:
    """An image's objects end at its first row with a width of 0."""
    table = blob.reshape(len(blob), -1, COLUMNS)
    images, places = np.nonzero(np.logical_and.accumulate(table[..., 3] != 0, axis=1))
    rows = table[images, places].astype(float)
    labels, centres, sizes = rows[:, 0], rows[:, 1:3], rows[:, 3:]
    faults = {
        "is not all finite numbers": ~np.isfinite(rows).all(axis=1),
        f"needs a class from 0 to {classes - 1}": ~np.isin(labels, np.arange(classes)),
        "needs a centre from 0 to 1, in fractions of the image": (abs(centres - 0.5) > 0.5).any(1),
        "needs a width and a height above 0": (sizes <= 0).any(axis=1),
    }
    for fault, wrong in faults.items():
        for index in np.flatnonzero(wrong)[:1]:
            raise UserError(
                f"box {places[index]} of image {images[index]} in the batch {fault}: "
                f"{' '.join(f'{value:g}' for value in rows[index])} (class, x, y, width, height)"
            )
    return Objects(images, labels.astype(np.intp), rows[:, 1:].T)
