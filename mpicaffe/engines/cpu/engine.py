"""Which implementation runs which spec.

Every choice follows from the spec alone, never from a timing, so a resumed run repeats it.
"""

import numpy as np

from mpicaffe.engines import operations
from mpicaffe.engines.base import Engine
from mpicaffe.engines.cpu import (
    activations,
    batch_norm,
    copying,
    elementwise,
    gemm,
    layouts,
    lrn,
    packing,
    pooling,
    scaling,
    shuffle,
    softmax,
    transform,
    update,
)
from mpicaffe.engines.cpu.activated_batch_norm import ActivatedBatchNorm
from mpicaffe.engines.cpu.convolution.choice import choose_algorithm
from mpicaffe.engines.cpu.fan_out import openmp_launcher
from mpicaffe.engines.cpu.vector_ir import HAS_AVX2
from mpicaffe.engines.layout import Layout
from mpicaffe.engines.operations import pointwise
from mpicaffe.engines.operations.shuffle import ShuffleSpec
from mpicaffe.engines.operations.softmax import SoftmaxSpec
from mpicaffe.log import log


class CpuEngine(Engine):
    name = "tuned"
    kind = "cpu"
    fuses = True

    def __init__(self, dtype: np.dtype, threads: int) -> None:
        self.has_microkernel = dtype == np.float32 and HAS_AVX2
        if threads > 1 and not openmp_launcher():
            log.warning(
                "Training is slower without OpenMP. Install the package libgomp1 (apt), "
                "libgomp (dnf, conda) or libomp (Homebrew)"
            )
        super().__init__(dtype, threads)

    def copy(self, source: np.ndarray, target: np.ndarray) -> None:
        if not copying.copy_channels(self, source, target):
            super().copy(source, target)

    def convert(self, source: np.ndarray, target: np.ndarray) -> None:
        if not (self.has_microkernel and layouts.convert(self, source, target)):
            super().convert(source, target)

    def pack(self, right: np.ndarray) -> np.ndarray:
        if self.has_microkernel:
            return packing.pack_whole(self.threads, right)
        return super().pack(right)

    def matmul(
        self,
        left: np.ndarray,
        right: np.ndarray,
        out: np.ndarray,
        addend: np.ndarray | None = None,
        relu: bool = False,
    ) -> None:
        if self.has_microkernel:
            gemm.matmul(self.threads, left, right, out, addend, relu)
        else:
            super().matmul(left, right, out, addend, relu)


def _convolution(spec: operations.ConvolutionSpec, engine: CpuEngine) -> operations.Convolution:
    algorithm = choose_algorithm(spec, engine.dtype, has_microkernel=engine.has_microkernel)
    return algorithm(spec, engine)


def _in_float32(spec: object, engine: Engine) -> bool:
    return engine.dtype == np.float32


operations.ActivatedBatchNormSpec.register("cpu", ActivatedBatchNorm)
operations.AverageSpec.register("cpu", update.Average)
operations.BatchNormSpec.register("cpu", batch_norm.BatchNorm)
operations.ConvolutionSpec.register("cpu", _convolution, when=lambda spec, _: not spec.c_order_only)
operations.DropoutSpec.register("cpu", elementwise.Dropout)
operations.LRNSpec.register(
    "cpu", lrn.LRN, when=lambda spec, _: spec.across_channels and spec.beta == 0.75
)
operations.PoolingSpec.register("cpu", pooling.AveragePooling)
operations.PoolingSpec.register(
    "cpu", pooling.MaxPooling, when=lambda spec, _: spec.method == "max"
)
operations.ReLUSpec.register("cpu", elementwise.ReLU)
operations.SumSpec.register("cpu", elementwise.Sum)
operations.TransformSpec.register("cpu", transform.Transform)
operations.UpdateSpec.register("cpu", update.Update)
pointwise.ActivationSpec.register(
    "cpu",
    activations.Activation,
    when=lambda spec, engine: spec.function in activations.FUNCTIONS and _in_float32(spec, engine),
)
pointwise.LSTMCellSpec.register("cpu", activations.LSTMCell, when=_in_float32)
pointwise.ScalingSpec.register("cpu", scaling.Scaling, when=lambda spec, _: scaling.fits(spec))
ShuffleSpec.register(
    "cpu", shuffle.Shuffle, when=lambda spec, _: spec.layout is Layout.CHANNELS_LAST
)
SoftmaxSpec.register(
    "cpu",
    softmax.Softmax,
    when=lambda spec, engine: softmax.has_adjacent_classes(spec) and _in_float32(spec, engine),
)
