"""The GPU engine: CuPy's arrays, our own kernels, cuDNN and cuBLAS. See docs/gpu.md."""

from mpicaffe.engines import operations
from mpicaffe.engines.cuda import (
    activations,
    batch_norm,
    elementwise,
    lrn_across,
    scaling,
    softmax,
    softmax_loss,
    update,
    windows,
)
from mpicaffe.engines.cuda.cudnn_convolution import CudnnConvolution
from mpicaffe.engines.cuda.engine import CudaEngine
from mpicaffe.engines.cuda.unfolded_convolution import MOST_AXES, UnfoldedConvolution
from mpicaffe.engines.operations import pointwise
from mpicaffe.engines.operations.softmax import SoftmaxSpec

__all__ = ["CudaEngine"]


def _can_unfold(spec: operations.ConvolutionSpec, engine: CudaEngine) -> bool:
    return not spec.c_order_only and 1 <= len(spec.kernel) <= MOST_AXES


def _suits_cudnn(spec: operations.ConvolutionSpec, engine: CudaEngine) -> bool:
    return _can_unfold(spec, engine) and engine.cudnn is not None


operations.AverageSpec.register("cuda", update.Average)
operations.BatchNormSpec.register("cuda", batch_norm.BatchNorm)
operations.ConvolutionSpec.register("cuda", UnfoldedConvolution, when=_can_unfold)
operations.ConvolutionSpec.register("cuda", CudnnConvolution, when=_suits_cudnn)
operations.DropoutSpec.register("cuda", elementwise.Dropout)
operations.LRNSpec.register("cuda", windows.LRN)
operations.LRNSpec.register("cuda", lrn_across.LRNAcross, when=lrn_across.fits)
operations.PoolingSpec.register("cuda", windows.Pooling)
operations.ReLUSpec.register("cuda", elementwise.ReLU)
operations.SoftmaxLossSpec.register("cuda", softmax_loss.SoftmaxLoss)
operations.SumSpec.register("cuda", elementwise.Sum)
operations.TransformSpec.register("cuda", elementwise.Transform)
operations.UpdateSpec.register("cuda", update.Update)
pointwise.ActivationSpec.register("cuda", activations.Activation)
pointwise.ArithmeticSpec.register("cuda", activations.Arithmetic)
pointwise.LSTMCellSpec.register("cuda", activations.LSTMCell)
pointwise.MaximumSpec.register("cuda", activations.Maximum, when=activations.Maximum.fits)
pointwise.ScalingSpec.register("cuda", scaling.Scaling, when=scaling.fits)
SoftmaxSpec.register("cuda", softmax.Softmax)
