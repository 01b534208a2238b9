"""Plain array code, which defines what is right for every other engine."""

from typing import Any

from mpicaffe.engines import operations, pointwise
from mpicaffe.engines.base import Engine, Op_co, Spec
from mpicaffe.engines.reference import (
    activations,
    convolution,
    elementwise,
    normalization,
    pooling,
    update,
)

_IMPLEMENTATIONS: dict[type, Any] = {
    operations.BatchNormSpec: normalization.BatchNorm,
    operations.ConvolutionSpec: convolution.Convolution,
    operations.DropoutSpec: elementwise.Dropout,
    operations.LRNSpec: normalization.LRN,
    operations.PoolingSpec: pooling.Pooling,
    operations.ReLUSpec: elementwise.ReLU,
    operations.SumSpec: elementwise.Sum,
    operations.TransformSpec: elementwise.Transform,
    operations.UpdateSpec: update.Update,
    pointwise.ActivationSpec: activations.Activation,
    pointwise.LSTMCellSpec: activations.LSTMCell,
    pointwise.ScalingSpec: activations.Scaling,
}


class ReferenceEngine(Engine):
    name = "reference"

    def prepare(self, spec: Spec[Op_co]) -> Op_co:
        return _IMPLEMENTATIONS[type(spec)](spec, self)
