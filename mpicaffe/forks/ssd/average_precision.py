"""The area under a class's curve of precision against recall, in three conventions."""

from collections.abc import Callable

import numpy as np


def _integral(precision: np.ndarray, recall: np.ndarray) -> float:
    return float((precision * np.diff(recall, prepend=0)).sum())


def _max_integral(precision: np.ndarray, recall: np.ndarray) -> float:
    """VOC's from 2010 on: each precision is raised to the best at any greater recall."""
    return _integral(np.maximum.accumulate(precision[::-1])[::-1], recall)


def _eleven_points(precision: np.ndarray, recall: np.ndarray) -> float:
    """VOC 2007's: the mean of the best precisions from a recall of 0, 0.1, ... 1 on."""
    return sum(float(precision[recall >= tenth / 10].max(initial=0)) for tenth in range(11)) / 11


AP_VERSIONS: dict[str, Callable[[np.ndarray, np.ndarray], float]] = {
    "11point": _eleven_points,
    "MaxIntegral": _max_integral,
    "Integral": _integral,
}


def average_precision(scores: np.ndarray, true: np.ndarray, objects: int, version: str) -> float:
    """Of detections that are each true or false. Equal scores count in the order given."""
    if not objects:
        return 0.0
    found = np.cumsum(true[np.argsort(-scores, kind="stable")])
    # The fork's recall is float32, in which 7 of 10 falls short of the point 0.7.
    recall = (found / objects).astype(np.float32).astype(float)
    return AP_VERSIONS[version](found / np.arange(1, len(found) + 1), recall)
