"""Ways to hand on a gradient that spare needless work."""

from contextlib import AbstractContextManager, nullcontext

import numpy as np

from mpicaffe.core.storage import Storage
from mpicaffe.engines.layout import Format, Layout
from mpicaffe.engines.operations.pointwise import ScalingSpec
from mpicaffe.layers.base import Layer


def if_learned(layer: Layer, index: int) -> AbstractContextManager[np.ndarray | None]:
    """`parameter_gradient`, but None for a parameter that is frozen or that the layer lacks."""
    learns = index < len(layer.blobs) and layer.param_propagate_down[index]
    return layer.parameter_gradient(index) if learns else nullcontext()


def learn_bias(layer: Layer, index: int, dy: np.ndarray, layout: Layout = Layout.C_ORDER) -> None:
    """Add to the gradient of a bias along axis 1, if the layer has one that is not frozen."""
    with if_learned(layer, index) as gradient:
        if gradient is not None:
            layer.engine.prepare(ScalingSpec(dy.shape, layout, 1, 2)).backward_shifts(dy, gradient)


def can_move(source: Storage, target: Storage) -> bool:
    """Whether nobody looks at either, and both get their memory from one pool."""
    return source.is_disposable and target.is_disposable and source.pool is target.pool


def pass_on(source: Storage, target: Storage, form: Format) -> None:
    """Make a top's gradient a bottom's, without a copy if possible. `source` may lose it."""
    if source is target:
        return
    if can_move(source, target):
        target.take_over(source, *form)
    else:
        target.copy_from(source, *form)
