"""Converters of layers that slide a window over an image."""

import math

import numpy as np

from mpicaffe.engines.layout import Shape
from mpicaffe.engines.operations.pooling import LOWEST
from mpicaffe.errors import require
from mpicaffe.formats.schema import TEST, PoolingParameter
from mpicaffe.layers.lrn import reads_k
from mpicaffe.layers.window_options import per_axis
from mpicaffe.tools.onnx_export.graph import FLOAT, Graph, LayerInfo, converts, count, fixed


@converts("Convolution", "ConvolutionDepthwise", "DepthwiseConvolution", "Deconvolution", "Im2col")
def _convolution(graph: Graph, info: LayerInfo) -> list[str]:
    options = info.param.convolution_param
    axis = info.axis(options.axis)
    channels, *sizes = fixed(info.shape[axis:])
    spatial, groups, weights = len(sizes), options.group, info.weights
    kernel = per_axis(options, "kernel_size", spatial, default=None, least=1)
    if info.param.type == "Im2col":  # each filter picks one place of one channel
        groups, picks = channels, np.eye(math.prod(kernel))
        weights = [np.tile(picks, (channels, 1)).reshape(-1, 1, *kernel)]
    attributes = {
        "kernel_shape": kernel or (1,),
        "strides": per_axis(options, "stride", spatial, default=1, least=1) or (1,),
        "pads": (per_axis(options, "pad", spatial, default=0, least=0) or (0,)) * 2,
        "dilations": per_axis(options, "dilation", spatial, default=1, least=1) or (1,),
    }
    filters = weights[0].reshape(*weights[0].shape[:2], *kernel or (1,))
    constants = [graph.constant(array) for array in (filters, *weights[1:])]
    kind = "ConvTranspose" if info.param.type == "Deconvolution" else "Conv"
    shape, top = (count(info.shape[:axis]), channels, *(sizes or (1,))), info.top_shapes[0]
    results = []
    for x in info.inputs:
        x = graph.reshape(x, info.shape, shape)
        y = graph.op(kind, x, *constants, group=groups, **attributes)
        results.append(y if axis == 1 and sizes else graph.reshape(y, None, top))
    return results


@converts("Pooling")
def _pooling(graph: Graph, info: LayerInfo) -> str | list[str]:
    options = info.param.pooling_param
    has_mask = len(info.top_shapes) == 2
    if options.global_pooling and options.pool != options.STOCHASTIC and not has_mask:
        kind = "GlobalMaxPool" if options.pool == options.MAX else "GlobalAveragePool"
        return graph.op(kind, info.x)
    is_global = options.global_pooling
    kernel = info.shape[2:] if is_global else per_axis(options, "kernel_size", 2, None, least=1)
    stride = per_axis(options, "stride", 2, 1, least=1)
    pad = per_axis(options, "pad", 2, 0, least=0)
    if has_mask:
        return _pool_with_mask(graph, info, (kernel, stride, pad))
    return _pool(graph, info, options.pool, (kernel, stride, pad), info.top_shapes[0][2:])


@converts("SPP")
def _spp(graph: Graph, info: LayerInfo) -> str:
    options, levels = info.param.spp_param, []
    for level in range(options.pyramid_height):
        bins, sizes = 2**level, fixed(info.shape[2:])
        kernel = tuple(-(-size // bins) for size in sizes)
        pad = tuple((-size % bins + 1) // 2 for size in sizes)
        levels.append(_pool(graph, info, options.pool, (kernel, kernel, pad), (bins, bins)))
    if len(levels) == 1:
        return levels[0]
    return graph.op("Concat", *(graph.op("Flatten", level) for level in levels), axis=1)


def _end_padding(info: LayerInfo, window: tuple[Shape, Shape, Shape], outputs: Shape) -> np.ndarray:
    """Runtimes disagree about ceil_mode, so the padding at the end is spelt out."""
    kernel, stride, pad = map(np.array, window)
    return np.maximum((np.array(outputs) - 1) * stride + kernel - fixed(info.shape[2:]) - pad, 0)


def _pool_with_mask(graph: Graph, info: LayerInfo, window: tuple[Shape, Shape, Shape]) -> list[str]:
    kernel, stride, pad = window
    end = _end_padding(info, window, info.top_shapes[0][2:])
    require((end < kernel).all(), "its last window holds no input, and so has no place in a mask")
    sliding = {"kernel_shape": kernel, "strides": stride, "pads": [*pad, *end.tolist()]}
    y, places = graph.several(2, "MaxPool", info.x, **sliding)
    # ONNX counts places through the whole batch, and Caffe within a channel.
    places = graph.op("Mod", places, graph.integers(count(info.shape[2:])))
    return [y, graph.op("Cast", places, to=FLOAT)]


def _pool(
    graph: Graph, info: LayerInfo, method: int, window: tuple[Shape, Shape, Shape], outputs: Shape
) -> str:
    kernel, stride, pad = map(np.array, window)
    sizes = np.array(fixed(info.shape[2:]))
    end = _end_padding(info, window, outputs)

    def slide(kind: str, x: str, filling: float, **attributes: int) -> str:
        pads = [*pad.tolist(), *end.tolist()]
        if (end >= kernel).any():  # a window that holds no input, which the operators refuse
            x = graph.op("Pad", x, graph.integers(0, 0, *pads[:2], 0, 0, *pads[2:]), filling)
            pads = [0] * 4
        return graph.op(kind, x, kernel_shape=window[0], strides=window[1], pads=pads, **attributes)

    if method == PoolingParameter.MAX:
        return slide("MaxPool", info.x, LOWEST)
    mean = slide("AveragePool", info.x, 0, count_include_pad=1)
    if method == PoolingParameter.STOCHASTIC:
        require(info.param.phase == TEST, "is random, because of its phase: TRAIN")
        squares = slide("AveragePool", graph.op("Mul", info.x, info.x), 0, count_include_pad=1)
        return graph.op(
            "Div", squares, graph.op("Where", graph.op("Greater", mean, 0), mean, np.inf)
        )
    if (end <= pad).all():
        return mean
    # Caffe divides by the window with its padding, but without what overhangs that.
    rows, columns = (
        np.clip(size + 2 * margin - step * np.arange(windows), 1, extent) / extent
        for size, margin, step, windows, extent in zip(
            sizes, pad, stride, outputs, kernel, strict=True
        )
    )
    return graph.op("Div", mean, np.outer(rows, columns))


@converts("LRN")
def _lrn(graph: Graph, info: LayerInfo) -> str:
    options, x = info.param.lrn_param, info.x
    size, across = options.local_size, options.norm_region == options.ACROSS_CHANNELS
    if across and options.alpha > 0 and options.beta > 0:
        return graph.op("LRN", x, size=size, alpha=options.alpha, beta=options.beta, bias=options.k)
    kernel = [size, 1, 1] if across else [1, size, size]
    squares = graph.op("Unsqueeze", graph.op("Mul", x, x), graph.integers(1))
    pads = [extent // 2 for extent in kernel] * 2
    mean = graph.op("AveragePool", squares, kernel_shape=kernel, pads=pads, count_include_pad=1)
    mean = graph.op("Squeeze", mean, graph.integers(1))
    base = graph.affine(mean, options.alpha, options.k if reads_k(options) else 1)
    return graph.op("Mul", x, graph.op("Pow", base, -options.beta))


@converts("Interp")
def _interp(graph: Graph, info: LayerInfo) -> str:
    options, x = info.param.interp_param, info.x
    if options.pad_beg or options.pad_end:
        stops = [size + options.pad_end for size in fixed(info.shape[2:])]
        x = graph.cut(x, 2, [-options.pad_beg] * 2, stops)
    wanted = graph.integers(*fixed(info.top_shapes[0][2:]))
    sizes = graph.op("Concat", graph.op("Shape", x, end=2), wanted, axis=0)
    corners = "align_corners"
    return graph.op(
        "Resize", x, "", "", sizes, mode="linear", coordinate_transformation_mode=corners
    )
