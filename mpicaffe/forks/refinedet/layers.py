"""RefineDet's layers. A first stage, of two classes, sifts and moves the priors for the second."""

import numpy as np

from mpicaffe.core.blob import Blob
from mpicaffe.errors import UserError
from mpicaffe.forks.ssd import detection_evaluate, detection_output, multibox_loss
from mpicaffe.forks.ssd.ground_truth import Objects
from mpicaffe.forks.ssd.head import HeadReader
from mpicaffe.layers.base import Blobs


class _SecondStage(HeadReader):
    """After SSD's bottoms may come the first stage's probabilities, and then its box codes."""

    def measure_head(self, bottom: Blobs) -> None:
        super().measure_head(bottom)
        for blob, each in zip(self._first_stage(bottom), (2, 4), strict=False):
            if blob.count != self.batch * self.prior_count * each:
                raise UserError(
                    f"the first stage must give each of {self.prior_count} priors 2 probabilities "
                    f"and then 4 coordinates, but {self.describe_bottoms(bottom)}"
                )

    def candidates(self, bottom: Blobs) -> np.ndarray | None:
        if not (given := self._first_stage(bottom)):
            return None
        objectness = self.on_host(given[0], self.batch, self.prior_count, 2)[:, :, 1]
        return objectness >= self.options.objectness_score

    def anchors(self, bottom: Blobs) -> np.ndarray:
        if len(given := self._first_stage(bottom)) < 2:
            return super().anchors(bottom)
        codes = self.on_host(given[1], self.batch, self.prior_count, 4)
        return self.coding.decode(codes, *self.read_priors(bottom))

    def _first_stage(self, bottom: Blobs) -> list[Blob]:
        return list(bottom[int(self.bottoms[0]) :])


def _merged(objects: Objects, classes: int) -> Objects:
    """With two classes, as in the first stage, all objects are of class 1."""
    return objects._replace(labels=np.minimum(objects.labels, 1)) if classes == 2 else objects


class MultiBoxLoss(_SecondStage, multibox_loss.MultiBoxLoss):
    bottoms = (4, 6)

    def label_limit(self) -> int | None:
        return None if self.classes == 2 else super().label_limit()

    def read_objects(self, bottom: Blobs) -> Objects:
        return _merged(super().read_objects(bottom), self.classes)


class DetectionOutput(_SecondStage, detection_output.DetectionOutput):
    bottoms = (3, 5)


class DetectionEvaluate(detection_evaluate.DetectionEvaluate):
    def label_limit(self) -> int | None:
        return None if self.options.num_classes == 2 else super().label_limit()

    def read_objects(self, labels: np.ndarray) -> Objects:
        return _merged(super().read_objects(labels), self.options.num_classes)
