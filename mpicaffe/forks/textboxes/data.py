"""TextBoxes' AnnotatedData, which has the samplers of SSD's first version."""

import numpy as np

from mpicaffe.forks.ssd import annotated_data
from mpicaffe.forks.ssd.augment.pipeline import Augmentation
from mpicaffe.forks.ssd.augment.sampling import CropSampler, spread


class _Sampler(CropSampler):
    def aspect_ratios(self, draws: np.ndarray, least: np.ndarray, most: np.ndarray) -> np.ndarray:
        """It narrows the range before the draw."""
        return spread(draws, *(np.clip(ratio, least, most) for ratio in self.ratios))


class _Augmentation(Augmentation):
    sampler_type = _Sampler


class AnnotatedData(annotated_data.AnnotatedData):
    augmentation_type = _Augmentation
