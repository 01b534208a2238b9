"""Kernel, stride and pad options, which can each be spelt in several ways."""

import math
from collections.abc import Sequence
from typing import Any

from mpicaffe.core.blob import Blob
from mpicaffe.engines.layout import Shape
from mpicaffe.engines.operations import ConvolutionSpec
from mpicaffe.errors import UserError, require
from mpicaffe.formats.schema import ConvolutionParameter


def per_axis(options: Any, field: str, axes: int, default: int | None, least: int) -> Shape:
    """One value for each spatial axis, from `field` or from its _h and _w forms."""
    given = getattr(options, field)
    if not isinstance(given, Sequence):
        given = [given] if options.HasField(field) else []
    pair = [field.removesuffix("_size") + suffix for suffix in ("_h", "_w")]
    if any(descriptor.name in pair for descriptor, _ in options.ListFields()):
        require(not given, f"give {field} or {pair[0]} and {pair[1]}, not both")
        require(axes == 2, f"{pair[0]} and {pair[1]} need two spatial axes, not {axes}")
        given = [getattr(options, name) for name in pair]
        require(min(given) >= least, f"{pair[0]} and {pair[1]} must both be at least {least}")
    if not given:
        if default is None and axes:
            raise UserError(f"{field} is missing")
        given = [default or 0]
    require(len(given) in (1, axes), f"give {field} once, or once for each of {axes} spatial axes")
    values = tuple(given) * (axes // len(given))
    require(all(value >= least for value in values), f"{field} must be at least {least}")
    return values


def convolution_spec(options: ConvolutionParameter, source: Blob) -> ConvolutionSpec:
    axis = source.axis(options.axis)
    spatial = len(source.shape) - axis - 1
    return ConvolutionSpec(
        input_shape=(math.prod(source.shape[:axis]), *source.shape[axis:]),
        outputs=options.num_output,
        groups=options.group,
        kernel=per_axis(options, "kernel_size", spatial, default=None, least=1),
        stride=per_axis(options, "stride", spatial, default=1, least=1),
        pad=per_axis(options, "pad", spatial, default=0, least=0),
        dilation=per_axis(options, "dilation", spatial, default=1, least=1),
        bias=options.bias_term,
        c_order_only=axis != 1,
    )
