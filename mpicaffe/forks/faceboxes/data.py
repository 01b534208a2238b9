"""FaceBoxes' AnnotatedData, which crops squares and drops the smallest faces."""

import numpy as np

from mpicaffe.forks.ssd import annotated_data
from mpicaffe.forks.ssd.augment.pipeline import Augmentation
from mpicaffe.forks.ssd.augment.sampling import CropSampler
from mpicaffe.forks.ssd.augment.scene import Size
from mpicaffe.layers.base import Blobs

_TOO_SMALL = 15  # pixels between a face's edges


class _SquareSampler(CropSampler):
    def sides(self, scales: np.ndarray, draws: np.ndarray, size: Size) -> np.ndarray:
        return np.outer(min(size) / np.array(size[::-1]), scales)


class _Augmentation(Augmentation):
    sampler_type = _SquareSampler

    def emits(self, boxes: np.ndarray, window: np.ndarray, size: Size) -> np.ndarray:
        emitted, constraint = super().emits(boxes, window, size), self.options.emit_constraint
        if constraint.emit_type != constraint.CENTER:
            return emitted
        return emitted & ((boxes[:, 2:] - boxes[:, :2]) * size[::-1] > _TOO_SMALL).all(axis=1)


class AnnotatedData(annotated_data.AnnotatedData):
    augmentation_type = _Augmentation

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        for options in self.param.annotated_data_param.batch_sampler:
            ratios = "min_aspect_ratio", "max_aspect_ratio"
            unused = [name for name in ratios if getattr(options.sampler, name) != 1]
            self.report_ignored(options.sampler, unused, "FaceBoxes crops squares")
        super().setup(bottom, top)
