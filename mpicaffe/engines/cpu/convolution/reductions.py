"""When a dilated or strided convolution is quicker as a plain one, by a count of the costs.

A cost is in vector multiplications, for one pass.
"""

import math

from mpicaffe.engines.cpu.convolution.mosaic import MosaicConvolution, mosaic_spec
from mpicaffe.engines.cpu.convolution.phases import PhaseConvolution, phase_spec
from mpicaffe.engines.cpu.convolution.winograd_choice import choose_tile, relative_cost
from mpicaffe.engines.cpu.simd import LANES
from mpicaffe.engines.operations import Convolution, ConvolutionSpec

_COPY_COST = 3  # of rearranging one element of an image
_WEIGHT_COST = 5  # and one of the weights
_PHASE_MARGIN = 0.9  # 3x3 filters at stride 2 come this close, and gain nothing


def choose_reduction(spec: ConvolutionSpec) -> type[Convolution] | None:
    if plain := mosaic_spec(spec):
        copies = _COPY_COST * (math.prod(plain.input_shape) + math.prod(plain.output_shape))
        pays = _winograd_cost(plain) + copies < _direct_cost(spec)
        return MosaicConvolution if pays else None
    if plain := phase_spec(spec):
        copies = _COPY_COST * math.prod(plain.input_shape)
        copies += _WEIGHT_COST * math.prod(plain.weight_shape)
        pays = _winograd_cost(plain) + copies < _PHASE_MARGIN * _direct_cost(spec)
        return PhaseConvolution if pays else None
    return None


def _winograd_cost(spec: ConvolutionSpec) -> float:
    """Of a convolution without padding."""
    tiling = choose_tile(spec)
    return relative_cost(spec, tiling) * _direct_cost(spec) if tiling else math.inf


def _direct_cost(spec: ConvolutionSpec) -> int:
    images, channels, *sizes = spec.input_shape
    axes = sizes, spec.output_shape[2:], spec.kernel, spec.stride, spec.pad, spec.dilation
    vectors = math.ceil(spec.outputs / spec.groups / LANES)
    return images * channels * vectors * math.prod(map(_taps_inside, *axes))


def _taps_inside(size: int, results: int, taps: int, stride: int, pad: int, dilation: int) -> int:
    """Over all outputs along one axis. A direct convolution skips the taps in the padding."""
    shifts = range(-pad, taps * dilation - pad, dilation)
    ends = ((max(0, -(at // stride)), min(results, -((at - size) // stride))) for at in shifts)
    return sum(max(0, stop - first) for first, stop in ends)
