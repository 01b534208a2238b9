"""Which implementation runs which spec.

Every choice follows from the spec alone, never from a timing, so a resumed run repeats it.
"""

from typing import Any

import numpy as np

from mpicaffe.engines import operations, pointwise
from mpicaffe.engines.base import Op_co, Spec
from mpicaffe.engines.cpu import (
    activations,
    batch_norm,
    copying,
    elementwise,
    gemm,
    lrn,
    onednn,
    pooling,
    scaling,
    transform,
    update,
)
from mpicaffe.engines.cpu.depthwise_convolution import DepthwiseConvolution, is_depthwise
from mpicaffe.engines.cpu.im2col_convolution import Im2colConvolution
from mpicaffe.engines.cpu.onednn_convolution import OneDnnConvolution
from mpicaffe.engines.cpu.sliding_depthwise import SlidingDepthwise, can_slide
from mpicaffe.engines.cpu.strip_convolution import (
    OneDnnWithStrips,
    StripConvolution,
    strips_beat_onednn,
    suits_strips,
)
from mpicaffe.engines.cpu.vector_ir import HAS_AVX2
from mpicaffe.engines.cpu.winograd_convolution import (
    WinogradConvolution,
    WinogradDeconvolution,
    choose_tile,
)
from mpicaffe.engines.reference import ReferenceEngine


class CpuEngine(ReferenceEngine):
    fuses = True

    def __init__(self, dtype: np.dtype, threads: int, *, use_onednn: bool) -> None:
        self._onednn = onednn.load() if use_onednn and dtype == np.float32 else None
        self.name = "tuned" if self._onednn else "portable"
        super().__init__(dtype, threads)

    def prepare(self, spec: Spec[Op_co]) -> Op_co:
        implementation = self._choose(spec)
        return implementation(spec, self) if implementation else super().prepare(spec)

    def copy(self, source: np.ndarray, target: np.ndarray) -> None:
        if not copying.copy_channels(self, source, target):
            super().copy(source, target)

    def matmul(
        self,
        left: np.ndarray,
        right: np.ndarray,
        out: np.ndarray,
        addend: np.ndarray | None = None,
        relu: bool = False,
    ) -> None:
        if self.dtype == np.float32 and HAS_AVX2:
            gemm.matmul(self.threads, left, right, out, addend, relu)
        else:
            super().matmul(left, right, out, addend, relu)

    def _choose_convolution(self, spec: operations.ConvolutionSpec) -> Any:
        if is_depthwise(spec):
            return SlidingDepthwise if can_slide(spec) else DepthwiseConvolution
        if self.dtype == np.float32 and choose_tile(spec):
            return WinogradDeconvolution if spec.transposed else WinogradConvolution
        if self.dtype == np.float32 and HAS_AVX2 and suits_strips(spec):
            if self._onednn is None:
                return StripConvolution
            if strips_beat_onednn(spec):
                return OneDnnWithStrips
        if self._onednn is None or (spec.kernel == (1, 1) and spec.groups == 1):
            return Im2colConvolution
        return OneDnnConvolution

    def _choose(self, spec: Spec[Any]) -> Any:
        match spec:
            case operations.ConvolutionSpec(c_order_only=False) if len(spec.kernel) == 2:
                return self._choose_convolution(spec)
            case operations.PoolingSpec():
                return pooling.MaxPooling if spec.method == "max" else pooling.AveragePooling
            case operations.LRNSpec(across_channels=True, beta=0.75):
                return lrn.LRN
            case operations.BatchNormSpec():
                return batch_norm.BatchNorm
            case operations.ReLUSpec():
                return elementwise.ReLU
            case operations.SumSpec():
                return elementwise.Sum
            case operations.DropoutSpec():
                return elementwise.Dropout
            case operations.TransformSpec():
                return transform.Transform
            case operations.UpdateSpec():
                return update.Update
            case pointwise.ActivationSpec() if self.dtype == np.float32:
                return activations.Activation
            case pointwise.LSTMCellSpec() if self.dtype == np.float32:
                return activations.LSTMCell
            case pointwise.ScalingSpec() if scaling.fits(spec):
                return scaling.Scaling
        return None
