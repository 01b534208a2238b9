"""What `predict` and `export_onnx` know of detectors. The forks offer the layers."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mpicaffe.core.registry import Registry
from mpicaffe.data.class_names import read_class_names
from mpicaffe.formats.schema import LayerParameter
from mpicaffe.log import log
from mpicaffe.tools.output import printable

ROWS = (
    "a row for each box: image, label, score, and left, top, right, bottom as fractions of the "
    "input; a label of -1 marks no box"
)


class Detector:
    """A layer whose top is 1 x 1 x boxes x 7, as `ROWS` says.

    A subclass is made before the net is built. It may change the layer, to run without its job.
    """

    options: Any  # the layer's own, with a confidence_threshold and num_classes
    labels: Sequence[int]  # those that its boxes can have

    def __init__(self, layer: LayerParameter) -> None:
        raise NotImplementedError

    @property
    def threshold(self) -> float:
        return self.options.confidence_threshold

    @threshold.setter
    def threshold(self, score: float) -> None:
        self.options.confidence_threshold = score

    def class_names(self) -> dict[int, str]:
        """By label, if the layer knows them."""
        return {}

    def read_names(self, path: str) -> dict[int, str]:
        """From a list, with or without the background."""
        names = read_class_names(path)
        if len(names) == len(self.labels):
            return dict(zip(self.labels, names, strict=True))
        if len(names) != len(self.labels) + 1:
            log.warning("%s has %d names for %d classes", path, len(names), len(self.labels))
        return dict(enumerate(names))


DETECTORS = Registry[type[Detector]]("detector")  # by layer type


class Detection(NamedTuple):
    label: int
    score: float
    box: list[float]  # left, top, right and bottom, in the pixels of the image's file

    def line(self, path: str, names: Mapping[int, str]) -> str:
        """The file, the score, the label, the box and any name, separated by tabs."""
        fields = [path, f"{self.score:.4f}", str(self.label), *(f"{x:.1f}" for x in self.box)]
        fields += [names[self.label]] if self.label in names else []
        return "\t".join(map(printable, fields))


class Frame(NamedTuple):
    """Where a file's image lies in a net's input."""

    corners: np.ndarray  # x and y of the first and of the last, in the unit of detections
    size: tuple[int, ...]  # the image's own rows and columns

    def place(self, rows: np.ndarray) -> list[Detection]:
        """One image's rows, best first. Boxes are clipped to it, and dropped if nothing is left."""
        (near, far), size = self.corners, self.size[::-1]
        corners = ((rows[:, 3:].reshape(-1, 2, 2) - near) / (far - near)).clip(0, 1) * size
        is_box = (rows[:, 1] >= 0) & (corners[:, 1] > corners[:, 0]).all(axis=1)
        return [
            Detection(int(rows[i, 1]), float(rows[i, 2]), corners[i].ravel().tolist())
            for i in np.argsort(-rows[:, 2], kind="stable")
            if is_box[i]
        ]
