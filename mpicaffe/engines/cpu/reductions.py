"""When a dilated convolution is quicker as a plain one, by a count of the costs."""

import math

from mpicaffe.engines.cpu.mosaic_convolution import MosaicConvolution, mosaic_spec
from mpicaffe.engines.cpu.winograd_choice import choose_tile
from mpicaffe.engines.operations import Convolution, ConvolutionSpec

_WINOGRAD_SHARE = 0.36  # of a direct convolution's time


def choose_reduction(spec: ConvolutionSpec) -> type[Convolution] | None:
    plain = mosaic_spec(spec)
    if plain is None:
        return None
    pays = _WINOGRAD_SHARE * _taps_inside(plain) < _taps_inside(spec)
    return MosaicConvolution if pays and choose_tile(plain) else None


def _taps_inside(spec: ConvolutionSpec) -> int:
    """Over all outputs of an image and channel. A direct convolution skips those in the padding."""

    def along(size: int, results: int, taps: int, stride: int, pad: int, dilation: int) -> int:
        shifts = range(-pad, taps * dilation - pad, dilation)
        ends = ((max(0, -(at // stride)), min(results, -((at - size) // stride))) for at in shifts)
        return sum(max(0, stop - first) for first, stop in ends)

    sizes = spec.input_shape[2:], spec.output_shape[2:]
    return math.prod(map(along, *sizes, spec.kernel, spec.stride, spec.pad, spec.dilation))
