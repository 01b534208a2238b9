"""The steps of training that change finished crops, and leave their labels right."""

from collections.abc import Callable

import numpy as np

from mpicaffe.data.augment.erasing import Erasing
from mpicaffe.data.batch import BatchRequest
from mpicaffe.formats import schema

Step = Callable[[np.ndarray, BatchRequest], None]  # changes a batch's crops in place


def appearance_steps(options: schema.TransformationParameter, mean: np.ndarray) -> list[Step]:
    """`mean` has a plane for each channel. For clips, it may have those for each frame."""
    steps: list[Step] = []
    if options.HasField("color_jitter_param"):
        from mpicaffe.data.augment.color_jitter import ColorJitter  # it loads numba

        steps.append(ColorJitter(options.color_jitter_param, mean.shape[-3]))
    if options.HasField("erasing_param"):
        steps.append(Erasing(options.erasing_param, mean))
    return steps
