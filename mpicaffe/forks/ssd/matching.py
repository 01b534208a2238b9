"""Which prior is to predict which object."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from mpicaffe.engines.base import Engine
from mpicaffe.engines.cpu.jit import kernel, parts_for
from mpicaffe.forks.ssd.boxes import areas
from mpicaffe.forks.ssd.ground_truth import Objects

UNMATCHED, IGNORED = -1, -2
_LEAST_OVERLAP = 1e-6  # below it, not even an object's best prior is matched


class Matches(NamedTuple):
    """Both have a row for each image, and a column for each prior."""

    objects: ndarray  # an index into the batch's objects, UNMATCHED or IGNORED
    overlaps: ndarray  # the greatest with any object


def match(
    engine: Engine, boxes: ndarray, objects: Objects, batch: int, threshold: float, ignored: ndarray
) -> Matches:
    """Objects and boxes are paired off, the greatest overlap first. Then each remaining box gets
    its best object, if they overlap by `threshold`.

    `boxes` and `ignored` have a first axis of `batch`, or of 1 if all images have the same.
    """
    count = boxes.shape[1]
    columns = np.empty((len(boxes), 5, count), np.float32)  # this way round, loops are vectorised
    columns[:, :4], columns[:, 4] = boxes.swapaxes(1, 2), areas(boxes)
    found = np.where(ignored, np.int32(IGNORED), np.int32(UNMATCHED)).repeat(
        batch // len(ignored), axis=0
    )
    matches = Matches(found, np.zeros((batch, count), np.float32))
    parts = min(batch, parts_for(engine, count * len(objects.boxes)))
    _match(
        parts,
        columns,
        np.array(objects.boxes, np.float32, order="C"),
        np.searchsorted(objects.images, np.arange(batch + 1)),
        np.float32(max(threshold, np.nextafter(np.float32(_LEAST_OVERLAP), 1))),
        *matches,
        np.empty((parts, count), np.float32),
        np.empty((parts, count), np.int32),
        np.full(len(objects.boxes), np.inf, np.float32),
        np.full(len(objects.boxes), -1, np.intp),
    )
    return matches


@kernel
def _match(
    part: int,
    parts: int,
    columns: ndarray,
    objects: ndarray,
    starts: ndarray,
    threshold: float,
    matched: ndarray,
    overlaps: ndarray,
    rows: ndarray,
    nearest_objects: ndarray,
    bids: ndarray,
    wanted: ndarray,
) -> None:
    """Each object bids its greatest overlap for the box that it wants, and the highest bid wins.
    One that finds its box taken looks again. So no table of all overlaps is kept.
    """
    row, nearest, zero = rows[part], nearest_objects[part], np.float32(0)
    for image in range(part, len(matched), parts):
        boxes, owners, greatest = columns[image % len(columns)], matched[image], overlaps[image]
        left, top, right, bottom, area = boxes[0], boxes[1], boxes[2], boxes[3], boxes[4]
        first, stop = starts[image], starts[image + 1]
        while first < stop:
            g = first  # those that have not looked yet bid infinity, and so come first, in order
            for k in range(first + 1, stop):
                if bids[k] > bids[g] or (bids[k] == bids[g] and wanted[k] < wanted[g]):
                    g = k
            if bids[g] <= _LEAST_OVERLAP:
                break
            if wanted[g] >= 0 and owners[wanted[g]] == UNMATCHED:
                owners[wanted[g]], bids[g] = g, 0
                continue
            x0, y0, x1, y1 = objects[g, 0], objects[g, 1], objects[g, 2], objects[g, 3]
            own_area = (x1 - x0) * (y1 - y0)
            for p in range(len(row)):
                width = min(right[p], x1) - max(left[p], x0)
                height = min(bottom[p], y1) - max(top[p], y0)
                overlap = width * height / (area[p] + own_area - width * height)
                row[p] = overlap if (width > 0) & (height > 0) else zero
            bid, choice = zero, 0
            for p in range(len(row)):
                if row[p] > bid and owners[p] == UNMATCHED:
                    bid, choice = row[p], p
            bids[g], wanted[g] = bid, choice
            for p in range(len(row)):
                nearest[p] = g if row[p] > greatest[p] else nearest[p]
                greatest[p] = row[p] if row[p] > greatest[p] else greatest[p]
        for p in range(len(row)):
            if greatest[p] >= threshold and owners[p] == UNMATCHED:
                owners[p] = nearest[p]
