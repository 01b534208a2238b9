"""Converters of operators that slide a window over an image."""

import math
from typing import Any

import numpy as np

from mpicaffe.engines.layout import Shape
from mpicaffe.engines.operations.pooling import LOWEST
from mpicaffe.errors import require
from mpicaffe.formats.schema import PoolingParameter
from mpicaffe.layers.pooling import pooling_spec
from mpicaffe.tools.onnx_import.graph import (
    FILTER_FILLER,
    FROZEN,
    Layer,
    Node,
    converts,
    unless_default,
)
from mpicaffe.tools.onnx_import.shapes import reshaped

_SIDES = ("top", "left", "bottom", "right")


class _Window:
    """Each array has a value for each spatial axis, and `pads` a row of starts and one of ends."""

    def __init__(self, node: Node, kernel: Shape) -> None:
        given, ones = node.attributes, [1] * len(kernel)
        self.kernel, self.sizes = np.array(kernel), np.array(node.x.shape[2:])
        self.stride = np.array(given.get("strides", ones))
        self.dilation = np.array(given.get("dilations", ones))
        self.pads = np.reshape(given.get("pads", [0] * 2 * len(kernel)), (2, -1))
        self.mode = given.get("auto_pad", b"NOTSET")
        if self.mode in (b"SAME_UPPER", b"SAME_LOWER"):
            last_start = (self.sizes - 1) // self.stride * self.stride
            total = np.maximum(last_start + (self.kernel - 1) * self.dilation + 1 - self.sizes, 0)
            before = (total + (self.mode == b"SAME_LOWER")) // 2
            self.pads = np.array([before, total - before])
        require(self.pads.min() >= 0, "negative pads are not supported")


def _per_axis(field: str, values: np.ndarray, default: int | None) -> dict[str, Any]:
    """In the shortest spelling that a convolution takes."""
    sizes = values.tolist()
    if len(set(sizes)) > 1:
        return {field: sizes}
    return {} if sizes[0] == default else {field: sizes[:1]}


def _padded(node: Node, x: Layer, pads: np.ndarray, value: float) -> Layer:
    if not pads.any():
        return x
    require(len(x.shape) == 4, "only images can be padded unequally")
    sides = dict(zip(_SIDES, pads.ravel().tolist(), strict=True))
    shape = (*x.shape[:2], *(pads.sum(axis=0) + x.shape[2:]).tolist())
    options = unless_default(0, **sides, value=value)
    return node.add("Pad", x, suffix="_pad", shape=shape, pad_param=options)


@converts("Pad")
def _pad(node: Node) -> Layer:
    node.require_images()
    require(node.attributes.get("mode", b"constant") == b"constant", "only a constant can pad")
    pads = np.zeros((2, 4), int)
    pads[:, node.constant(3, range(4))] = np.reshape(node.option("pads", 1), (2, -1))
    require(pads.min() >= 0 and not pads[:, :2].any(), "can only add rows and columns")
    return _padded(node, node.x, pads[:, 2:], np.asarray(node.option("value", 2, 0)).item())


@converts("Conv", "ConvTranspose")
def _convolution(node: Node) -> Layer:
    x, weights = node.x, [node.weight(1)]
    # PyTorch's newer exporter computes zeros for a convolution that has no bias.
    if node.constant(2) is not None and (node.is_stored[2] or node.weight(2).any()):
        weights.append(node.weight(2))
    window = _Window(node, weights[0].shape[2:])
    pads = window.pads
    if node.kind == "ConvTranspose":
        require(
            window.mode in (b"NOTSET", b"VALID")
            and (pads[0] == pads[1]).all()
            and not any(node.attributes.get("output_padding", ()))
            and "output_shape" not in node.attributes,
            "output_padding, output_shape and unequal padding are not supported",
        )
    elif x.type == "Pad" and not x.param.pad_param.value:
        pads = pads + np.reshape([getattr(x.param.pad_param, side) for side in _SIDES], (2, 2))
        x = x.bottoms[0]
    shared = pads.min(axis=0)
    options = {
        "num_output": node.shape[1],
        **_per_axis("kernel_size", window.kernel, None),
        **_per_axis("stride", window.stride, 1),
        **_per_axis("pad", shared, 0),
        **_per_axis("dilation", window.dilation, 1),
        **unless_default(1, group=node.attributes.get("group", 1)),
        **unless_default(True, bias_term=len(weights) == 2),
        "weight_filler": FILTER_FILLER,
    }
    kind = "Convolution" if node.kind == "Conv" else "Deconvolution"
    x = _padded(node, x, pads - shared, 0)
    return node.add(kind, x, weights=weights, convolution_param=options)


@converts("GlobalAveragePool", "GlobalMaxPool", "ReduceMean", "ReduceMax")
def _global_pooling(node: Node) -> Layer:
    node.require_images()
    if node.kind.startswith("Reduce"):
        axes = sorted(axis % 4 for axis in node.option("axes", 1, ()))
        require(axes == [2, 3], f"can only reduce over height and width, not the axes {axes}")
    options = {"pool": "MAX" if "Max" in node.kind else "AVE", "global_pooling": True}
    pooled = node.add("Pooling", node.x, shape=(*node.x.shape[:2], 1, 1), pooling_param=options)
    return reshaped(node, pooled, node.shape, "_flat")


@converts("MaxPool", "AveragePool")
def _pooling(node: Node) -> Layer:
    node.require_images()
    window, is_max = _Window(node, node.attributes["kernel_shape"]), node.kind == "MaxPool"
    require((window.dilation == 1).all(), "dilations are not supported")
    kernel, stride, (before, after) = window.kernel, window.stride, window.pads
    require((window.pads < kernel).all(), "its pads must be smaller than its kernel")
    room = window.sizes + before + after - kernel
    counts = 1 + (-(-room // stride) if node.attributes.get("ceil_mode") else room // stride)
    counts -= (counts - 1) * stride >= window.sizes + before  # no window starts in the padding
    shape = (*node.shape[:2], *counts.tolist())
    method = PoolingParameter.MAX if is_max else PoolingParameter.AVE

    def spec(x: Layer, pad: np.ndarray, rounds_up: bool) -> Any:
        sizes = (tuple(each.tolist()) for each in (kernel, stride, pad))
        return pooling_spec(x.shape, method, *sizes, rounds_up=rounds_up)

    # Caffe's windows start where these do. Rounding up often stands in for more pad at the end.
    x, pad, rounds_up = node.x, before, bool(node.attributes.get("ceil_mode"))
    if spec(x, pad, rounds_up).output_shape != shape:
        rounds_up = not rounds_up
    if spec(x, pad, rounds_up).output_shape != shape:
        end = np.maximum((counts - 1) * stride + kernel - window.sizes - before, 0)
        x = _padded(node, x, np.array([before, end]), LOWEST if is_max else 0)
        pad, rounds_up = 0 * pad, False
    options = {
        "pool": method,
        **_pair("kernel_size", kernel, None),
        **_pair("stride", stride, 1),
        **_pair("pad", pad, 0),
        **({} if rounds_up or (stride == 1).all() else {"round_mode": "FLOOR"}),
    }
    pooled = node.add("Pooling", x, shape=shape, pooling_param=options)
    if is_max or not window.pads.any():
        return pooled
    return _with_onnx_divisors(node, window, pooled, spec(x, pad, rounds_up))


def _pair(field: str, values: np.ndarray, default: int | None) -> dict[str, int]:
    height, width = values.tolist()
    if height == width:
        return unless_default(default, **{field: height})
    stem = field.removesuffix("_size")
    return {f"{stem}_h": height, f"{stem}_w": width}


def _with_onnx_divisors(node: Node, window: _Window, pooled: Layer, spec: Any) -> Layer:
    """Caffe's average counts the padding. Where the file's does not, fixed factors follow it."""
    node.graph.spend(math.prod(pooled.shape[2:]))
    factors = []
    for axis, count in enumerate(pooled.shape[2:]):
        starts = np.arange(count) * window.stride[axis] - window.pads[0, axis]
        before, after = window.pads[:, axis] * bool(node.attributes.get("count_include_pad"))
        stops = np.minimum(starts + window.kernel[axis], window.sizes[axis] + after)
        factors.append(spec.extents(axis) / (stops - np.maximum(starts, -before)))
    table = np.outer(*factors).astype(np.float32)
    if (table == 1).all():
        return pooled
    return node.add(
        "Scale",
        pooled,
        suffix="_edges",
        shape=pooled.shape,
        weights=[table],
        param=[FROZEN],
        scale_param={"axis": 2, "num_axes": 2},
    )


@converts("LRN")
def _lrn(node: Node) -> Layer:
    given = node.attributes
    options = {
        "local_size": given["size"],
        "alpha": given.get("alpha", 1e-4),
        "beta": given.get("beta", 0.75),
        **unless_default(1, k=given.get("bias", 1)),
    }
    return node.add("LRN", node.x, lrn_param=options)
