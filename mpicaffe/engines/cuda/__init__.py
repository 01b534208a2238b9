"""The GPU engine: CuPy's arrays, our own kernels, cuDNN and cuBLAS. See docs/gpu.md."""

from mpicaffe.engines import operations
from mpicaffe.engines.cuda import batch_norm, elementwise, softmax_loss, update, windows
from mpicaffe.engines.cuda.cudnn_convolution import CudnnConvolution
from mpicaffe.engines.cuda.engine import CudaEngine
from mpicaffe.engines.cuda.unfolded_convolution import MOST_AXES, UnfoldedConvolution

__all__ = ["CudaEngine"]


def _can_unfold(spec: operations.ConvolutionSpec, engine: CudaEngine) -> bool:
    return not spec.c_order_only and 1 <= len(spec.kernel) <= MOST_AXES


def _suits_cudnn(spec: operations.ConvolutionSpec, engine: CudaEngine) -> bool:
    return _can_unfold(spec, engine) and engine.cudnn is not None


operations.BatchNormSpec.register("cuda", batch_norm.BatchNorm)
operations.ConvolutionSpec.register("cuda", UnfoldedConvolution, when=_can_unfold)
operations.ConvolutionSpec.register("cuda", CudnnConvolution, when=_suits_cudnn)
operations.DropoutSpec.register("cuda", elementwise.Dropout)
operations.LRNSpec.register("cuda", windows.LRN)
operations.PoolingSpec.register("cuda", windows.Pooling)
operations.ReLUSpec.register("cuda", elementwise.ReLU)
operations.SoftmaxLossSpec.register("cuda", softmax_loss.SoftmaxLoss)
operations.SumSpec.register("cuda", elementwise.Sum)
operations.TransformSpec.register("cuda", elementwise.Transform)
operations.UpdateSpec.register("cuda", update.Update)
