"""Which algorithm runs which convolution."""

from collections.abc import Callable

import numpy as np

from mpicaffe.engines.base import Engine
from mpicaffe.engines.cpu.convolution.direct import DirectConvolution
from mpicaffe.engines.cpu.convolution.grouped import GroupedConvolution, has_narrow_groups
from mpicaffe.engines.cpu.convolution.im2col import Im2colConvolution
from mpicaffe.engines.cpu.convolution.merged_axes import MergedAxes, as_two_axes
from mpicaffe.engines.cpu.convolution.multiplier import MultiplierConvolution, has_multiplier
from mpicaffe.engines.cpu.convolution.reductions import choose_reduction
from mpicaffe.engines.cpu.convolution.stacked_frames import (
    StackedFrames,
    of_frames,
    pays_to_stack_rows,
)
from mpicaffe.engines.cpu.convolution.winograd import WinogradConvolution, WinogradDeconvolution
from mpicaffe.engines.cpu.convolution.winograd_choice import choose_tile
from mpicaffe.engines.cpu.convolution.winograd_frames import PairedFrames, pays_to_pair_frames
from mpicaffe.engines.operations import Convolution, ConvolutionSpec

_DEEP = 128  # channels


def choose_algorithm(
    spec: ConvolutionSpec, dtype: np.dtype, *, has_microkernel: bool
) -> Callable[[ConvolutionSpec, Engine], Convolution]:
    if len(spec.kernel) != 2:
        if as_two_axes(spec):
            return MergedAxes
        if dtype == np.float32 and pays_to_pair_frames(spec):
            return PairedFrames
        is_direct = has_microkernel and _gains_nothing_from_stacking(spec)
        return DirectConvolution if is_direct else StackedFrames
    if has_narrow_groups(spec):
        return GroupedConvolution
    if has_multiplier(spec):
        return MultiplierConvolution
    if dtype == np.float32 and (reduction := choose_reduction(spec)):
        return reduction
    if dtype == np.float32 and choose_tile(spec):
        return WinogradDeconvolution if spec.transposed else WinogradConvolution
    if dtype == np.float32 and pays_to_stack_rows(spec):
        return StackedFrames
    if _is_one_product(spec) or not has_microkernel:
        return Im2colConvolution
    return DirectConvolution


def _is_one_product(spec: ConvolutionSpec) -> bool:
    """A product skips a ReLU's zeros. With many channels, that repays copying a stride's pixels."""
    is_in_place = (spec.stride, spec.pad) == ((1, 1), (0, 0))
    is_deep = spec.input_shape[1] >= _DEEP
    return spec.kernel == (1, 1) and spec.groups == 1 and (is_in_place or is_deep)


def _gains_nothing_from_stacking(spec: ConvolutionSpec) -> bool:
    """It pays only where it leads to a faster algorithm, which small strided filters lack."""
    if len(spec.kernel) != 3 or spec.groups > 1 or max(spec.stride[1:]) == 1:
        return False
    frames = spec.input_shape[0] * spec.output_shape[2]
    return choose_reduction(of_frames(spec, frames, spec.kernel[0])) is None
