"""Non-maximum suppression: of boxes that overlap, only the best is kept."""

import numpy as np
from numpy import ndarray

from mpicaffe.engines.cpu.jit import kernel


def best_first(scores: ndarray, count: int) -> ndarray:
    """The indices of the `count` highest scores, and of any that tie with the last of them.
    Equal scores stay in their order.
    """
    if count >= len(scores):
        return np.argsort(-scores, kind="stable")
    chosen = np.flatnonzero(scores >= np.partition(scores, -count)[-count])
    return chosen[np.argsort(-scores[chosen], kind="stable")]


def suppress(
    boxes: ndarray,
    threshold: float,
    labels: ndarray | None = None,
    *,
    top_k: int = -1,
    limit: int = -1,
    eta: float = 1,
) -> ndarray:
    """The indices of the boxes to keep, which are given best first.

    A box goes if its intersection over union with a kept one of its label is above `threshold`.
    Only each label's first `top_k` take part, and `limit` are kept in all; -1 is no bound. Each
    kept box multiplies its label's threshold by `eta`, while that is above 0.5.
    """
    count = len(boxes)
    labels = np.zeros(count, np.intp) if labels is None else np.ascontiguousarray(labels, np.intp)
    classes = labels.max(initial=0) + 1
    is_kept = np.zeros(count, bool)
    _suppress(
        1,
        np.array(boxes, np.float32, order="C"),
        labels,
        np.full(classes, threshold, np.float32),
        np.full(classes, count if top_k < 0 else top_k, np.intp),
        np.full(classes, -1, np.intp),
        np.empty(count, np.intp),
        is_kept,
        int(count if limit < 0 else limit),
        np.float32(eta),
    )
    return np.flatnonzero(is_kept)


@kernel
def _suppress(
    part: int,
    parts: int,
    boxes: ndarray,
    labels: ndarray,
    thresholds: ndarray,
    turns_left: ndarray,
    last_kept: ndarray,
    kept_before: ndarray,
    is_kept: ndarray,
    limit: int,
    eta: float,
) -> None:
    """Each label's kept boxes form a list, from `last_kept` back through `kept_before`."""
    for i in range(len(boxes)):
        label = labels[i]
        if limit == 0:
            break
        if turns_left[label] == 0:
            continue
        turns_left[label] -= 1
        left, top, right, bottom = boxes[i, 0], boxes[i, 1], boxes[i, 2], boxes[i, 3]
        area = (right - left) * (bottom - top)
        k = last_kept[label]
        while k >= 0:
            width = min(right, boxes[k, 2]) - max(left, boxes[k, 0])
            height = min(bottom, boxes[k, 3]) - max(top, boxes[k, 1])
            if width > 0 and height > 0:
                other = (boxes[k, 2] - boxes[k, 0]) * (boxes[k, 3] - boxes[k, 1])
                if width * height / (area + other - width * height) > thresholds[label]:
                    break
            k = kept_before[k]
        if k < 0:
            is_kept[i], kept_before[i], last_kept[label] = True, last_kept[label], i
            limit -= 1
            if thresholds[label] > 0.5:
                thresholds[label] *= eta
