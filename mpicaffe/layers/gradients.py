"""Gradients that may or may not be wanted."""

from contextlib import AbstractContextManager, nullcontext

import numpy as np

from mpicaffe.layers.base import Layer


def if_learned(layer: Layer, index: int) -> AbstractContextManager[np.ndarray | None]:
    """`parameter_gradient`, but None for a parameter that is frozen or that the layer lacks."""
    learns = index < len(layer.blobs) and layer.param_propagate_down[index]
    return layer.parameter_gradient(index) if learns else nullcontext()
