"""The hot operations. Each is a spec that a layer fills in, and a class in plain array code.

That class is the reference: it defines the calls and their results. An engine's kernel for the
operation is a subclass, which the engine registers with the spec.
"""

# ruff: noqa: F401
from mpicaffe.engines.operations.convolution import Convolution, ConvolutionSpec, TwoPassConvolution
from mpicaffe.engines.operations.elementwise import (
    Dropout,
    DropoutSpec,
    ReLU,
    ReLUSpec,
    Sum,
    SumSpec,
    Transform,
    TransformSpec,
)
from mpicaffe.engines.operations.normalization import (
    LRN,
    ActivatedBatchNorm,
    ActivatedBatchNormSpec,
    BatchNorm,
    BatchNormSpec,
    LRNSpec,
)
from mpicaffe.engines.operations.pooling import Pooling, PoolingSpec
from mpicaffe.engines.operations.softmax_loss import SoftmaxLoss, SoftmaxLossSpec
from mpicaffe.engines.operations.update import (
    Average,
    AverageSpec,
    BucketUpdate,
    Segment,
    Table,
    Update,
    UpdateRule,
    UpdateSpec,
)
