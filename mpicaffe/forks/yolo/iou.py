"""Intersection over union and its variants, for boxes as in `grid`. The other axes broadcast.

GIoU takes off the empty part of the hull around both boxes, DIoU the distance between their
centres, and CIoU the difference in their shapes too.
"""

import numpy as np


class Pair:
    """Pairs of a predicted box and a true one. What has two rows is across, then down."""

    def __init__(self, box: np.ndarray, truth: np.ndarray) -> None:
        self.box, self.truth = box, truth
        self.near, self.far = box[:2] - box[2:] / 2, box[:2] + box[2:] / 2
        self.true_near, self.true_far = truth[:2] - truth[2:] / 2, truth[:2] + truth[2:] / 2
        # Negative where there is a gap.
        self.shared = np.minimum(self.far, self.true_far) - np.maximum(self.near, self.true_near)
        self.areas = box[2] * box[3] + truth[2] * truth[3]

    def overlap(self, kind: str = "IOU") -> np.ndarray:
        """No variant exceeds the plain one, which is that of any other `kind`."""
        common = np.maximum(self.shared[0], 0) * np.maximum(self.shared[1], 0)
        union = self.areas - common
        plain = common / union
        if kind == "GIOU":
            return plain - 1 + union / self._hull().prod(axis=0)
        if kind == "DIOU":
            return plain - self._distance() ** 0.6
        if kind == "CIOU":
            return plain - self._distance() - self._shape_weight(plain) * self._turn() ** 2
        return plain

    def ascent(self, kind: str) -> np.ndarray:
        """The direction in which Darknet moves a box to raise its overlap.

        It is not the gradient: the sizes' part is doubled, the distance has no power and pushes
        sizes the other way, and a gap counts as a negative side. Recipes were tuned with all that.
        """
        hull, outward = self._hull(), np.array([-1, 1]).reshape(2, 1, 1)
        # These have an axis for the near and the far edge, in front.
        reach = np.array([self.true_near - self.near, self.far - self.true_far])
        common = self.shared.prod(axis=0)
        union = self.areas - common
        d_common = outward * (reach < 0) * self.shared[::-1]
        d_union = outward * self.box[:1:-1] - d_common
        edges = np.where(union > 0, (union * d_common - common * d_union) / union**2, 0)
        if kind != "IOU":
            edges = np.where((self.shared > 0).all(axis=0), edges, 0)
        if kind == "GIOU":
            area, d_area = hull.prod(axis=0), outward * (reach > 0) * hull[::-1]
            edges += (area * d_union - union * d_area) / area**2
        centres, sizes = edges[1] + edges[0], edges[1] - edges[0]
        if kind in ("DIOU", "CIOU"):
            diagonal, (near, far) = (hull**2).sum(axis=0), (reach > 0) * hull * self._distance()
            centres += 2 * (self.truth[:2] - self.box[:2] - far + near) / diagonal
            sizes += (far + near) / diagonal
        if kind == "CIOU":
            pull = self._shape_weight(common / union) * self._turn() * 4 / np.pi
            sizes += pull * [self.box[3], -self.box[2]]
        return np.concatenate([centres, sizes])

    def _hull(self) -> np.ndarray:
        return np.maximum(self.far, self.true_far) - np.minimum(self.near, self.true_near)

    def _distance(self) -> np.ndarray:
        """Squared, as a share of the hull's squared diagonal."""
        return ((self.box[:2] - self.truth[:2]) ** 2).sum(axis=0) / (self._hull() ** 2).sum(axis=0)

    def _turn(self) -> np.ndarray:
        """From the box's diagonal to the truth's, in right angles."""
        return (np.arctan2(*self.truth[2:]) - np.arctan2(*self.box[2:])) * 2 / np.pi

    def _shape_weight(self, overlap: np.ndarray) -> np.ndarray:
        mismatch = self._turn() ** 2
        return mismatch / (1 - overlap + mismatch + 1e-6)


def size_overlaps(sizes: np.ndarray, true_sizes: np.ndarray, kind: str = "IOU") -> np.ndarray:
    """Of boxes with one centre."""
    first, second = (np.concatenate([np.zeros_like(each), each]) for each in (sizes, true_sizes))
    return Pair(first, second).overlap(kind)
