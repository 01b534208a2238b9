"""Pooling over any number of axes, in ONNX."""

import functools

import numpy as np

from mpicaffe.engines.operations.pooling import LOWEST
from mpicaffe.tools.onnx_export.graph import Graph, LayerInfo, fixed


def pooling(graph: Graph, info: LayerInfo) -> str:
    """Runtimes disagree about ceil_mode, so the padding at the end is spelt out."""
    window, is_max = info.layer.window, info.layer.method == "max"
    kernel, stride, pad = map(np.array, window)
    sizes, counts = np.array(fixed(info.shape[2:])), np.array(fixed(info.top_shapes[0][2:]))
    end = np.maximum((counts - 1) * stride + kernel - sizes - pad, 0)
    x, pads = info.x, [*pad.tolist(), *end.tolist()]
    if (end >= kernel).any():  # a window that holds no input, which the operators refuse
        x = graph.op("Pad", x, graph.integers(0, 0, *pad, 0, 0, *end), LOWEST if is_max else 0)
        pads = [0] * len(pads)
    attributes = {"kernel_shape": window.kernel, "strides": window.stride, "pads": pads}
    if is_max:
        return graph.op("MaxPool", x, **attributes)
    mean = graph.op("AveragePool", x, count_include_pad=1, **attributes)
    if (end <= pad).all():
        return mean
    # The divisor is the window with its padding, but without what overhangs that.
    axes = zip(sizes + 2 * pad, stride, counts, kernel, strict=True)
    shares = [np.clip(size - step * np.arange(n), 1, k) / k for size, step, n, k in axes]
    return graph.op("Div", mean, functools.reduce(np.multiply.outer, shares))
