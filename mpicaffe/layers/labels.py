"""What layers that compare class scores with labels share."""

import numpy as np

from mpicaffe.errors import UserError, require
from mpicaffe.formats.schema import AccuracyParameter, LossParameter
from mpicaffe.layers.base import Blobs, Layer


class LabelledLayer(Layer):
    bottoms = (2, 2)
    works_in_place = False

    def allows_forced_backward(self, bottom_index: int) -> bool:
        return bottom_index == 0

    def match_labels(self, bottom: Blobs, axis: int) -> None:
        """Sets `score_shape`: the counts before, along and after the class axis."""
        self.score_shape = outer, _, inner = bottom[0].around(axis)
        require(
            outer * inner == bottom[1].count,
            f"needs {outer * inner} labels, one for each prediction, "
            f"but {self.describe_bottoms(bottom)}",
        )

    def read_labels(
        self, bottom: Blobs, options: LossParameter | AccuracyParameter
    ) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
        """An index that picks each label's score, and which labels count."""
        xp, (outer, classes, inner) = self.xp, self.score_shape
        labels = xp.trunc(bottom[1].values.read().reshape(outer, inner))
        counted = xp.ones(labels.shape, bool)
        if options.HasField("ignore_label"):
            counted = labels != options.ignore_label
            labels = xp.where(counted, labels, 0)
        fits = (labels >= 0) & (labels < classes)
        if not fits.all():
            raise UserError(
                f"the label {float(labels[~fits][0]):g} is outside the range 0 to {classes - 1} "
                f'of "{self.param.bottom[0]}"'
            )
        return (xp.arange(outer)[:, None], labels.astype(np.intp), xp.arange(inner)), counted
