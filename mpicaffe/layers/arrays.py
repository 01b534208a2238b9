"""Array routines that several layers share."""

import math
from typing import Any

import numpy as np

from mpicaffe.engines.layout import Shape


def long_sum(array: np.ndarray, axes: Shape) -> np.ndarray:
    # Along a strided axis NumPy adds one value at a time, which float32 cannot afford.
    return array.sum(axis=axes, dtype=np.float64).astype(array.dtype)


def add_to_rows(xp: Any, target: np.ndarray, rows: np.ndarray, values: np.ndarray) -> None:
    """target[rows] += values, where a row may be named many times. `target` is in C order."""
    width = math.prod(target.shape[1:])
    # add.at is many times faster on one axis than on two.
    places = rows.reshape(-1, 1) * width + xp.arange(width)
    xp.add.at(target.reshape(-1), places.ravel(), values.ravel())
