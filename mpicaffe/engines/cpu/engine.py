"""Which implementation runs which spec.

Every choice follows from the spec alone, never from a timing, so a resumed run repeats it.
"""

from typing import Any

import numpy as np

from mpicaffe.engines import operations
from mpicaffe.engines.base import Op_co, Spec
from mpicaffe.engines.cpu import batch_norm, elementwise, lrn, onednn, pooling, transform, update
from mpicaffe.engines.cpu.im2col_convolution import Im2colConvolution
from mpicaffe.engines.cpu.onednn_convolution import OneDnnConvolution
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

    def matmul(self, left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
        # oneDNN's threads and OpenBLAS's would spin against each other: keep to one pool.
        if self._onednn:
            self._onednn.matmul(left, right, out)
        else:
            super().matmul(left, right, out)

    def _choose(self, spec: Spec[Any]) -> Any:
        match spec:
            case operations.ConvolutionSpec(c_order_only=False) if len(spec.kernel) == 2:
                return OneDnnConvolution if self._onednn else Im2colConvolution
            case operations.PoolingSpec():
                return pooling.MaxPooling if spec.method == "max" else pooling.AveragePooling
            case operations.LRNSpec(across_channels=True, beta=0.75):
                return lrn.LRN
            case operations.BatchNormSpec():
                return batch_norm.BatchNorm
            case operations.ReLUSpec():
                return elementwise.ReLU
            case operations.DropoutSpec():
                return elementwise.Dropout
            case operations.TransformSpec():
                return transform.Transform
            case operations.UpdateSpec():
                return update.Update
        return None
