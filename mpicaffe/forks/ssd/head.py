"""What MultiBoxLoss and DetectionOutput share: bottoms of box codes, class scores and priors."""

from typing import Any

import numpy as np

from mpicaffe.core.blob import Blob
from mpicaffe.errors import UserError, require
from mpicaffe.forks.ssd.boxes import Coding
from mpicaffe.layers.base import Blobs, Layer, Saves


class HeadReader(Layer):
    works_in_place = False
    saves = Saves()
    options: Any  # `setup` sets these two
    coding: Coding

    def measure_head(self, bottom: Blobs) -> None:
        """Sets `batch`, `prior_count`, `classes`, and `box_classes`: the boxes of each prior."""
        self.classes = self.options.num_classes
        require(self.classes, "num_classes is missing")
        self.box_classes = 1 if self.options.share_location else self.classes
        codes, scores, priors = bottom[:3]
        if len(priors.shape) < 3 or priors.shape[1] != 2 or priors.around(1)[2] % 4:
            raise UserError(f"its third bottom must be priors, but {self.describe_bottoms(bottom)}")
        self.batch, self.prior_count = codes.around(0)[1], priors.around(1)[2] // 4
        if not (self.batch and self.prior_count):
            raise UserError(f"needs images and priors, but {self.describe_bottoms(bottom)}")
        fits = [
            blob.count == self.batch * self.prior_count * each
            for blob, each in ((codes, 4 * self.box_classes), (scores, self.classes))
        ]
        if not all(fits):
            advice = "is num_classes right, and does it count the background?"
            if not fits[0]:
                advice = "FaceBoxes and TextBoxes have more priors in a cell; see --dialect"
            raise UserError(
                f"{self.prior_count} priors need {self.prior_count * 4 * self.box_classes} box "
                f"coordinates and {self.prior_count * self.classes} scores for each image, but "
                f"{self.describe_bottoms(bottom)}; {advice}"
            )

    def on_host(self, blob: Blob, *shape: int) -> np.ndarray:
        """To be read only."""
        return self.engine.to_host(blob.values.read()).reshape(shape)

    def read_codes(self, blob: Blob) -> np.ndarray:
        return self.on_host(blob, self.batch, self.prior_count, self.box_classes, 4)

    def read_priors(self, bottom: Blobs) -> tuple[np.ndarray, np.ndarray]:
        """The boxes and the variances. Boxes are float32 on every engine, as in the fork, because
        rounding decides between priors that overlap an object equally.
        """
        boxes, variances = self.on_host(bottom[2], -1, 2, self.prior_count, 4)[0]
        return boxes.astype(np.float32, copy=False), variances.astype(np.float32, copy=False)

    def anchors(self, bottom: Blobs) -> np.ndarray:
        """The boxes that the codes start from: for each image, or on an axis of 1 for all."""
        return self.read_priors(bottom)[0][None]

    def candidates(self, bottom: Blobs) -> np.ndarray | None:
        """For each image and prior, whether it may be an object, if a variant knows."""
        return None
