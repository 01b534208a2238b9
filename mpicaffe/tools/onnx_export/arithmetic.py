"""Converters of layers that compute on elements, channels or whole samples."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from mpicaffe.engines.layout import Shape
from mpicaffe.errors import require
from mpicaffe.formats import schema
from mpicaffe.tools.onnx_export.graph import FLOAT, Graph, LayerInfo, converts, count, fixed

_PLAIN = {
    "AbsVal": "Abs",
    "BNLL": "Softplus",
    "HardSwish": "HardSwish",
    "Sigmoid": "Sigmoid",
    "TanH": "Tanh",
}


@converts(*_PLAIN)
def _plain(graph: Graph, info: LayerInfo) -> str:
    return graph.op(_PLAIN[info.param.type], info.x)


@converts("ReLU")
def _relu(graph: Graph, info: LayerInfo) -> str:
    slope = info.param.relu_param.negative_slope
    return graph.op("LeakyRelu", info.x, alpha=slope) if slope else graph.op("Relu", info.x)


@converts("PReLU")
def _prelu(graph: Graph, info: LayerInfo) -> str:
    return graph.op("PRelu", info.x, info.weights[0].reshape(-1, *[1] * (len(info.shape) - 2)))


@converts("ELU")
def _elu(graph: Graph, info: LayerInfo) -> str:
    return graph.op("Elu", info.x, alpha=info.param.elu_param.alpha)


@converts("Swish")
def _swish(graph: Graph, info: LayerInfo) -> str:
    gate = graph.op("Sigmoid", graph.affine(info.x, info.param.swish_param.beta))
    return graph.op("Mul", info.x, gate)


@converts("Clip")
def _clip(graph: Graph, info: LayerInfo) -> str:
    return graph.op("Clip", info.x, info.param.clip_param.min, info.param.clip_param.max)


@converts("Threshold")
def _threshold(graph: Graph, info: LayerInfo) -> str:
    above = graph.op("Greater", info.x, info.param.threshold_param.threshold)
    return graph.op("Cast", above, to=FLOAT)


@converts("Power")
def _power(graph: Graph, info: LayerInfo) -> str:
    options = info.param.power_param
    x = graph.affine(info.x, options.scale, options.shift)
    return x if options.power == 1 else graph.op("Pow", x, options.power)


@converts("Exp")
def _exp(graph: Graph, info: LayerInfo) -> str:
    options = info.param.exp_param
    factor = 1 if options.base == -1 else math.log(options.base)
    return graph.op("Exp", graph.affine(info.x, options.scale * factor, options.shift * factor))


@converts("Log")
def _log(graph: Graph, info: LayerInfo) -> str:
    options = info.param.log_param
    natural = graph.op("Log", graph.affine(info.x, options.scale, options.shift))
    return graph.affine(natural, 1 if options.base == -1 else 1 / math.log(options.base))


@converts("Softmax")
def _softmax(graph: Graph, info: LayerInfo) -> str:
    return graph.op("Softmax", info.x, axis=info.axis(info.param.softmax_param.axis))


@converts("Eltwise")
def _eltwise(graph: Graph, info: LayerInfo) -> str:
    options, terms = info.param.eltwise_param, info.inputs
    if options.operation == options.SUM and options.coeff:
        terms = list(map(graph.affine, terms, options.coeff))
    kind = {options.SUM: "Add", options.PROD: "Mul", options.MAX: "Max"}[options.operation]
    return functools.reduce(functools.partial(graph.op, kind), terms)


@converts("Axpy")
def _axpy(graph: Graph, info: LayerInfo) -> str:
    _, x, y = info.inputs
    factors = graph.reshape(info.x, info.shape, info.shape[:2] + (1,) * (len(info.shapes[1]) - 2))
    return graph.op("Add", graph.op("Mul", factors, x), y)


@converts("Scale", "Bias")
def _scale(graph: Graph, info: LayerInfo) -> str:
    is_scale = info.param.type == "Scale"
    options = info.param.scale_param if is_scale else info.param.bias_param
    axes = len(info.shapes[1] if info.shapes[1:] else info.weights[0].shape)
    wanted = len(info.shape) - info.axis(options.axis) if axes else 0
    operands = [graph.pad_axes(second, axes, wanted) for second in info.inputs[1:]]
    for array in info.weights:
        operands.append(graph.constant(array.reshape(array.shape + (1,) * (wanted - axes))))
    x = info.x
    for kind, operand in zip(("Mul", "Add") if is_scale else ("Add",), operands, strict=False):
        x = graph.op(kind, x, operand)
    return x


@converts("InnerProduct")
def _inner_product(graph: Graph, info: LayerInfo) -> str:
    options = info.param.inner_product_param
    axis = info.axis(options.axis)
    fixed(info.shape[axis:])
    rows = info.x if (axis, len(info.shape)) == (1, 2) else graph.op("Flatten", info.x, axis=axis)
    y = graph.op("Gemm", rows, *info.weights, transB=int(not options.transpose))
    return graph.reshape(y, (count(info.shape[:axis]), options.num_output), info.top_shapes[0])


@converts("BatchNorm")
def _batch_norm(graph: Graph, info: LayerInfo) -> str:
    options, (means, variances, weight, *affine) = info.param.batch_norm_param, info.weights
    gain, shift = [*affine, *(np.ones_like(means), np.zeros_like(means))[len(affine) :]]
    shape = info.shape if len(info.shape) > 1 else (count(info.shape), 1)
    x = graph.reshape(info.x, info.shape, shape)
    is_test = info.param.phase == schema.TEST
    if options.use_global_stats if options.HasField("use_global_stats") else is_test:
        share = 1 / weight if weight.item() else 0
        statistics = means * share, variances * share
        y = graph.op("BatchNormalization", x, gain, shift, *statistics, epsilon=options.eps)
    else:
        require(not options.stats_batch_size, "stats_batch_size needs use_global_stats: true")
        y = scale_channels(graph, standardize(graph, x, shape, options.eps), shape, affine)
    return graph.reshape(y, shape, info.shape)


def standardize(graph: Graph, x: str, shape: Shape, eps: float) -> str:
    """Each channel, by the batch's own statistics."""
    centred, variance = _moments(graph, x, [0, *range(2, len(shape))])
    return graph.op("Div", centred, graph.op("Sqrt", graph.op("Add", variance, eps)))


def scale_channels(graph: Graph, x: str, shape: Shape, affine: Sequence[np.ndarray]) -> str:
    """`affine` has a gain and a shift, a gain, or nothing."""
    for kind, array in zip(("Mul", "Add"), affine, strict=False):
        x = graph.op(kind, x, array.reshape(-1, *[1] * (len(shape) - 2)))
    return x


@converts("MVN")
def _mvn(graph: Graph, info: LayerInfo) -> str:
    options = info.param.mvn_param
    shape = info.shape + (1,) * (4 - len(info.shape))
    axes = list(range(1 if options.across_channels else 2, len(shape)))
    y, variance = _moments(graph, graph.reshape(info.x, info.shape, shape), axes)
    if options.normalize_variance:
        y = graph.op("Div", y, graph.op("Add", graph.op("Sqrt", variance), options.eps))
    return graph.reshape(y, shape, info.top_shapes[0])


def _moments(graph: Graph, x: str, axes: list[int]) -> tuple[str, str]:
    """`x` less its mean, and its variance."""
    centred = graph.op("Sub", x, graph.op("ReduceMean", x, axes=axes))
    return centred, graph.op("ReduceMean", graph.op("Mul", centred, centred), axes=axes)


@converts("Reduction")
def _reduction(graph: Graph, info: LayerInfo) -> str:
    options = info.param.reduction_param
    axes = list(range(info.axis(options.axis), len(info.shape)))
    if options.operation == options.SUM:
        y = graph.op("ReduceSum", info.x, graph.integers(*axes), keepdims=0)
    else:
        kinds = {options.ASUM: "L1", options.SUMSQ: "SumSquare", options.MEAN: "Mean"}
        y = graph.op(f"Reduce{kinds[options.operation]}", info.x, axes=axes, keepdims=0)
    return graph.affine(y, options.coeff)


@converts("ArgMax")
def _arg_max(graph: Graph, info: LayerInfo) -> str:
    options, x, shape, axis = info.param.argmax_param, info.x, info.shape, 2
    has_axis = options.HasField("axis")
    if has_axis:
        axis = info.axis(options.axis)
    else:
        shape = (info.shape[0], 1, count(info.shape[1:]))
        x = graph.reshape(x, info.shape, shape)
    (size,) = fixed([shape[axis]])
    # Of equal values, Caffe takes the later and TopK the earlier.
    backward = graph.op("Slice", x, *map(graph.integers, (-1, -size - 1, axis, -1)))
    values, places = graph.several(2, "TopK", backward, graph.integers(options.top_k), axis=axis)
    y = graph.op("Sub", size - 1, graph.op("Cast", places, to=FLOAT))
    if options.out_max_val:
        y = values if has_axis else graph.op("Concat", y, values, axis=1)
    return y if has_axis else graph.pad_axes(y, 3, len(info.top_shapes[0]))
