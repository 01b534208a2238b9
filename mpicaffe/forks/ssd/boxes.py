"""Arithmetic on boxes, which are NumPy arrays whose last axis is xmin, ymin, xmax, ymax."""

from dataclasses import dataclass

import numpy as np

CORNER, CENTER_SIZE, CORNER_SIZE = 1, 2, 3  # the values of PriorBoxParameter.CodeType


def areas(boxes: np.ndarray, pixel: int = 0) -> np.ndarray:
    """`pixel` is 1 where corners are pixels that belong to the box. An inverted box has no area."""
    width, height = boxes[..., 2] - boxes[..., 0], boxes[..., 3] - boxes[..., 1]
    return np.where((width < 0) | (height < 0), 0, (width + pixel) * (height + pixel))


def overlaps(first: np.ndarray, second: np.ndarray, pixel: int = 0) -> np.ndarray:
    """Intersection over union. The leading axes are broadcast against each other."""
    near = np.maximum(first[..., :2], second[..., :2])
    far = np.minimum(first[..., 2:], second[..., 2:])
    common = areas(np.concatenate([near, far], axis=-1), pixel)
    union = areas(first, pixel) + areas(second, pixel) - common
    return common / np.where(common > 0, union, 1)


def is_outside(boxes: np.ndarray) -> np.ndarray:
    """For each edge of boxes that are fractions of the image."""
    return (boxes < 0) | (boxes > 1)


@dataclass(frozen=True)
class Coding:
    """How a net's four numbers describe a box, given a prior and its variances."""

    kind: int
    uses_variances: bool = True

    def encode(self, boxes: np.ndarray, priors: np.ndarray, variances: np.ndarray) -> np.ndarray:
        if self.kind == CENTER_SIZE:
            shift = (_centres(boxes) - _centres(priors)) / _sizes(priors)
            codes = np.concatenate([shift, np.log(_sizes(boxes) / _sizes(priors))], axis=-1)
        else:
            codes = (boxes - priors) / self._corner_unit(priors)
        return codes / variances if self.uses_variances else codes

    def decode(self, codes: np.ndarray, priors: np.ndarray, variances: np.ndarray) -> np.ndarray:
        if self.uses_variances:
            codes = codes * variances
        if self.kind != CENTER_SIZE:
            return priors + codes * self._corner_unit(priors)
        # One coordinate at a time, because NumPy is slow along a last axis of two.
        boxes = np.empty(np.broadcast_shapes(codes.shape, priors.shape), codes.dtype)
        for axis in (0, 1):
            near, far = priors[..., axis], priors[..., axis + 2]
            centre = codes[..., axis] * (far - near) + (near + far) / 2
            half = np.exp(codes[..., axis + 2]) * (far - near) / 2
            boxes[..., axis], boxes[..., axis + 2] = centre - half, centre + half
        return boxes

    def _corner_unit(self, priors: np.ndarray) -> np.ndarray | int:
        return np.tile(_sizes(priors), 2) if self.kind == CORNER_SIZE else 1


def _centres(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def _sizes(boxes: np.ndarray) -> np.ndarray:
    return boxes[..., 2:] - boxes[..., :2]
