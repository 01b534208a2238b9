"""NdConvolution, which is Convolution with other names for its window."""

from typing import Any, NamedTuple

from mpicaffe.engines.layout import Shape
from mpicaffe.errors import require
from mpicaffe.log import log

SHAPES = ("kernel_shape", "stride_shape", "pad_shape")
_READ = {*SHAPES, "num_output", "bias_term", "group", "weight_filler", "bias_filler", "engine"}


class Window(NamedTuple):
    kernel: Shape
    stride: Shape
    pad: Shape


def read_window(options: Any) -> Window:
    axes = len(options.kernel_shape.dim)
    require(axes, "kernel_shape is missing")
    shapes = []
    for field, least in zip(SHAPES, (1, 1, 0), strict=True):
        shape = tuple(getattr(options, field).dim) or (least,) * axes
        require(len(shape) == axes, f"{field} has {len(shape)} dims, but kernel_shape has {axes}")
        require(least <= min(shape) <= max(shape) < 2**31, f"{field} must be {least} to 2^31 - 1")
        shapes.append(shape)
    return Window(*shapes)


def respell(layer: Any) -> None:
    options = layer.convolution_param
    window = read_window(options)
    for field, _ in options.ListFields():
        if field.name not in _READ:
            log.warning('Layer "%s": %s is ignored, as in video-caffe', layer.name, field.name)
        if field.name not in _READ or field.name in SHAPES:
            options.ClearField(field.name)
    options.kernel_size[:], options.stride[:], options.pad[:] = window
    layer.type = "Convolution"
