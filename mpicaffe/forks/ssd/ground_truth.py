"""The objects in a label blob, as AnnotatedData lays it out."""

from typing import NamedTuple

import numpy as np

from mpicaffe.errors import UserError

COLUMNS = 8  # image, label, instance, xmin, ymin, xmax, ymax, difficult


class Objects(NamedTuple):
    """In the order of their images."""

    images: np.ndarray
    labels: np.ndarray
    boxes: np.ndarray
    difficult: np.ndarray

    def pick(self, which: np.ndarray) -> "Objects":
        return Objects(*(column[which] for column in self))


def read_objects(blob: np.ndarray, batch: int | None = None) -> Objects:
    """Rows whose image is -1 are padding."""
    rows = blob.reshape(-1, COLUMNS).astype(np.float32)
    rows = rows[rows[:, 0] != -1]
    rows = rows[np.argsort(rows[:, 0], kind="stable")]
    images, boxes = rows[:, 0], rows[:, 3:7]
    faults = {
        "is not all finite numbers": ~np.isfinite(rows).all(axis=1),
        "names an image that the batch lacks": (images < 0) | (images >= (batch or np.inf)),
        "has a box that ends before it begins": (boxes[:, 2:] < boxes[:, :2]).any(axis=1),
    }
    for fault, wrong in faults.items():
        if wrong.any():
            row = " ".join(f"{value:g}" for value in rows[wrong][0])
            raise UserError(
                f"a row of labels {fault}: {row} "
                "(image, label, instance, xmin, ymin, xmax, ymax, difficult)"
            )
    return Objects(images.astype(np.intp), rows[:, 1].astype(np.intp), boxes, rows[:, 7] != 0)


def check_labels(objects: Objects, classes: int | None, background: int) -> None:
    """`classes` is None if any label will do that is not the background's."""
    labels = objects.labels
    wrong = (labels == background) | (labels < 0) | (labels >= (classes or np.inf))
    if not wrong.any():
        return
    image, label = objects.images[wrong][0], labels[wrong][0]
    if label == background:
        cause = "which is the background's (background_label_id)"
    elif label < 0:
        cause = "which is negative"
    else:
        cause = f"but num_classes is {classes}, and counts the background too"
    raise UserError(f"a box in image {image} of the batch has the label {label}, {cause}")


def signed(label: int) -> int:
    """The fork reads its unsigned background_label_id as signed, so that 4294967295 is none."""
    return label - (1 << 32) if label >= 1 << 31 else label
