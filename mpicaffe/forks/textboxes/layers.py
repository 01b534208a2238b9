"""TextBoxes' layers. Apart from its doubled priors, they are those of SSD's first version."""

from typing import Any

import numpy as np

from mpicaffe.engines.operations.softmax import softmax
from mpicaffe.forks.ssd import detection_output, multibox_loss, prior_box, signs
from mpicaffe.forks.ssd.prior_box import Prior


class PriorBox(prior_box.PriorBox):
    """Each prior has a twin half a cell lower, since lines of text lie close together."""

    clips_by_default = True

    @classmethod
    def cell_priors(cls, options: Any) -> list[Prior]:
        priors = super().cell_priors(options)
        return [prior._replace(rows_down=rows) for prior in priors for rows in (0, 0.5)]

    @staticmethod
    def side(size: float) -> float:
        return size


class MultiBoxLoss(multibox_loss.MultiBoxLoss):
    def background_hardness(self, scores: np.ndarray) -> np.ndarray:
        """It ranks negatives by their likeliest class of object."""
        if self.is_softmax:
            scores = softmax(self.xp, scores[:, :, None])[:, :, 0]
        is_object = self.xp.arange(self.classes) != self.background
        return self.xp.where(is_object, scores, -np.inf).max(axis=1)


class DetectionOutput(detection_output.DetectionOutput):
    clips = True


def recognises(net: Any) -> bool:
    return signs.predicts_for(net, PriorBox)
