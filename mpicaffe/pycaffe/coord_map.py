"""How positions in one blob of a NetSpec correspond to positions in another.

A map is (axis, scale, shift): position x of the input lies at scale * x + shift in the output.
The axis is the last before the spatial ones, or None for a layer that moves nothing.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from mpicaffe.pycaffe.net_spec import Function, Top, layers

__all__ = [
    "PASS_THROUGH_LAYERS",
    "AxisMismatchException",
    "UndefinedMapException",
    "compose",
    "conv_params",
    "coord_map",
    "coord_map_from_to",
    "crop",
    "crop_params",
    "inverse",
]

Map = tuple[Any, Any, Any]
_IDENTITY: Map = (None, 1, 0)

PASS_THROUGH_LAYERS = [
    *("AbsVal", "BNLL", "BatchNorm", "Bias", "Clip", "Dropout", "ELU", "Eltwise", "Exp", "LRN"),
    *("Log", "MVN", "PReLU", "Power", "ReLU", "Scale", "Sigmoid", "Split", "Swish", "TanH"),
    *("HardSwish", "Threshold"),
]


class UndefinedMapException(Exception):
    """The layer has no map."""


class AxisMismatchException(Exception):
    """Two maps disagree on which axes are spatial."""


def conv_params(fn: Function) -> tuple[int, np.ndarray, np.ndarray, np.ndarray]:
    """The axis, stride, dilated kernel size and padding of a layer with a sliding window."""
    options = fn.params.get("convolution_param") or fn.params.get("pooling_param") or fn.params
    per_axis = [key for key in options if key.endswith(("_h", "_w"))]
    _check(not per_axis, f"maps take kernel_size, stride and pad, not {', '.join(per_axis)}")
    stride, dilation = (np.atleast_1d(options.get(key, 1)) for key in ("stride", "dilation"))
    reach = dilation * (np.atleast_1d(options["kernel_size"]) - 1) + 1
    return options.get("axis", 1), stride, reach, np.atleast_1d(options.get("pad", 0))


def crop_params(fn: Function) -> tuple[int, np.ndarray]:
    """The axis and offsets of a Crop layer."""
    options = fn.params.get("crop_param", fn.params)
    return options.get("axis", 2), np.atleast_1d(options.get("offset", 0))


def coord_map(fn: Function) -> Map:
    """The map from a layer's bottom to its top."""
    if fn.type_name in PASS_THROUGH_LAYERS:
        return _IDENTITY
    if fn.type_name == "Crop":
        first_axis, offset = crop_params(fn)
        return first_axis - 1, 1, -offset
    if fn.type_name not in ("Convolution", "Deconvolution", "Im2col", "Pooling"):
        raise UndefinedMapException(f"a {fn.type_name} layer has no coordinate map")
    axis, stride, reach, pad = conv_params(fn)
    window_centres = axis, stride, (reach - 1) / 2 - pad
    return window_centres if fn.type_name == "Deconvolution" else inverse(window_centres)


def compose(base_map: Map, next_map: Map) -> Map:
    """The map that applies `next_map`, and then `base_map`."""
    axes = {base_map[0], next_map[0]} - {None}
    if len(axes) > 1:
        raise AxisMismatchException(f"the maps have the axes {base_map[0]} and {next_map[0]}")
    _, scale, shift = base_map
    return next(iter(axes), None), scale * next_map[1], scale * next_map[2] + shift


def inverse(coord_map: Map) -> Map:
    axis, scale, shift = coord_map
    return axis, 1 / scale, -shift / scale


def coord_map_from_to(top_from: Top, top_to: Top) -> Map:
    """The map between two tops, by way of a blob that both are computed from."""
    reaching_source = dict(_ancestors(top_from))
    for ancestor, to_target in _ancestors(top_to):
        if ancestor in reaching_source:
            return compose(to_target, inverse(reaching_source[ancestor]))
    raise RuntimeError("the tops have no common ancestor through layers with a coordinate map")


def crop(top_from: Top, top_to: Top) -> Top:
    """A Crop layer that cuts out of `top_from` the part that lines up with `top_to`."""
    axis, scale, shift = coord_map_from_to(top_from, top_to)
    offsets = -np.atleast_1d(shift)
    _check(np.all(scale == 1), f"scale mismatch on crop: the tops differ by a factor of {scale}")
    _check(np.all(offsets >= 0), f"cannot crop negative offset {offsets}: pad the input")
    _check(np.all(offsets % 1 == 0), f"cannot crop noninteger offset {offsets}")
    options = {"axis": 2 if axis is None else axis + 1, "offset": offsets.astype(int).tolist()}
    return layers.Crop(top_from, top_to, crop_param=options)


def _ancestors(top: Top) -> Iterator[tuple[Top, Map]]:
    """Each blob that `top` can be traced back to, nearest first, with its map to `top`."""
    maps, queue = {top: _IDENTITY}, [top]
    for current in queue:
        yield current, maps[current]
        function = current.fn
        # A Crop's second bottom gives only a size.
        for bottom in function.inputs[: 1 if function.type_name == "Crop" else None]:
            if bottom not in maps:
                with suppress(UndefinedMapException):
                    maps[bottom] = compose(maps[current], coord_map(function))
                    queue.append(bottom)


def _check(condition: object, message: str) -> None:
    if not condition:
        raise AssertionError(message)  # the type that scripts expect
