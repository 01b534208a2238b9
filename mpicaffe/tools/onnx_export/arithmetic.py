"""Converters of layers that compute on elements, channels or whole samples."""

import functools
import math

import numpy as np

from mpicaffe.errors import require
from mpicaffe.formats import schema
from mpicaffe.tools.onnx_export.graph import FLOAT, Graph, Site, converts, count, fixed

_PLAIN = {"Sigmoid": "Sigmoid", "TanH": "Tanh", "AbsVal": "Abs", "BNLL": "Softplus"}


@converts(*_PLAIN)
def _plain(graph: Graph, site: Site) -> str:
    return graph.op(_PLAIN[site.param.type], site.x)


@converts("ReLU")
def _relu(graph: Graph, site: Site) -> str:
    slope = site.param.relu_param.negative_slope
    return graph.op("LeakyRelu", site.x, alpha=slope) if slope else graph.op("Relu", site.x)


@converts("PReLU")
def _prelu(graph: Graph, site: Site) -> str:
    return graph.op("PRelu", site.x, site.weights[0].reshape(-1, *[1] * (len(site.shape) - 2)))


@converts("ELU")
def _elu(graph: Graph, site: Site) -> str:
    return graph.op("Elu", site.x, alpha=site.param.elu_param.alpha)


@converts("Swish")
def _swish(graph: Graph, site: Site) -> str:
    gate = graph.op("Sigmoid", graph.affine(site.x, site.param.swish_param.beta))
    return graph.op("Mul", site.x, gate)


@converts("Clip")
def _clip(graph: Graph, site: Site) -> str:
    return graph.op("Clip", site.x, site.param.clip_param.min, site.param.clip_param.max)


@converts("Threshold")
def _threshold(graph: Graph, site: Site) -> str:
    above = graph.op("Greater", site.x, site.param.threshold_param.threshold)
    return graph.op("Cast", above, to=FLOAT)


@converts("Power")
def _power(graph: Graph, site: Site) -> str:
    options = site.param.power_param
    x = graph.affine(site.x, options.scale, options.shift)
    return x if options.power == 1 else graph.op("Pow", x, options.power)


@converts("Exp")
def _exp(graph: Graph, site: Site) -> str:
    options = site.param.exp_param
    factor = 1 if options.base == -1 else math.log(options.base)
    return graph.op("Exp", graph.affine(site.x, options.scale * factor, options.shift * factor))


@converts("Log")
def _log(graph: Graph, site: Site) -> str:
    options = site.param.log_param
    natural = graph.op("Log", graph.affine(site.x, options.scale, options.shift))
    return graph.affine(natural, 1 if options.base == -1 else 1 / math.log(options.base))


@converts("Softmax")
def _softmax(graph: Graph, site: Site) -> str:
    return graph.op("Softmax", site.x, axis=site.axis(site.param.softmax_param.axis))


@converts("Eltwise")
def _eltwise(graph: Graph, site: Site) -> str:
    options, terms = site.param.eltwise_param, site.inputs
    if options.operation == options.SUM and options.coeff:
        terms = list(map(graph.affine, terms, options.coeff))
    kind = {options.SUM: "Add", options.PROD: "Mul", options.MAX: "Max"}[options.operation]
    return functools.reduce(functools.partial(graph.op, kind), terms)


@converts("Axpy")
def _axpy(graph: Graph, site: Site) -> str:
    _, x, y = site.inputs
    factors = graph.reshape(site.x, site.shape, site.shape[:2] + (1,) * (len(site.shapes[1]) - 2))
    return graph.op("Add", graph.op("Mul", factors, x), y)


@converts("Scale", "Bias")
def _scale(graph: Graph, site: Site) -> str:
    is_scale = site.param.type == "Scale"
    options = site.param.scale_param if is_scale else site.param.bias_param
    axes = len(site.shapes[1] if site.shapes[1:] else site.weights[0].shape)
    wanted = len(site.shape) - site.axis(options.axis) if axes else 0
    operands = [graph.pad_axes(second, axes, wanted) for second in site.inputs[1:]]
    for array in site.weights:
        operands.append(graph.constant(array.reshape(array.shape + (1,) * (wanted - axes))))
    x = site.x
    for kind, operand in zip(("Mul", "Add") if is_scale else ("Add",), operands, strict=False):
        x = graph.op(kind, x, operand)
    return x


@converts("InnerProduct")
def _inner_product(graph: Graph, site: Site) -> str:
    options = site.param.inner_product_param
    axis = site.axis(options.axis)
    fixed(site.shape[axis:])
    rows = site.x if (axis, len(site.shape)) == (1, 2) else graph.op("Flatten", site.x, axis=axis)
    y = graph.op("Gemm", rows, *site.weights, transB=int(not options.transpose))
    return graph.reshape(y, (count(site.shape[:axis]), options.num_output), site.top_shapes[0])


@converts("BatchNorm")
def _batch_norm(graph: Graph, site: Site) -> str:
    options, (means, variances, weight, *affine) = site.param.batch_norm_param, site.weights
    gain, shift = [*affine, *(np.ones_like(means), np.zeros_like(means))[len(affine) :]]
    shape = site.shape if len(site.shape) > 1 else (count(site.shape), 1)
    x = graph.reshape(site.x, site.shape, shape)
    is_test = site.param.phase == schema.TEST
    if options.use_global_stats if options.HasField("use_global_stats") else is_test:
        share = 1 / weight if weight.item() else 0
        statistics = means * share, variances * share
        y = graph.op("BatchNormalization", x, gain, shift, *statistics, epsilon=options.eps)
    else:
        require(not options.stats_batch_size, "stats_batch_size needs use_global_stats: true")
        centred, variance = _moments(graph, x, [0, *range(2, len(shape))])
        y = graph.op("Div", centred, graph.op("Sqrt", graph.op("Add", variance, options.eps)))
        for kind, array in zip(("Mul", "Add"), affine, strict=False):
            y = graph.op(kind, y, array.reshape(-1, *[1] * (len(shape) - 2)))
    return graph.reshape(y, shape, site.shape)


@converts("MVN")
def _mvn(graph: Graph, site: Site) -> str:
    options = site.param.mvn_param
    shape = site.shape + (1,) * (4 - len(site.shape))
    axes = list(range(1 if options.across_channels else 2, len(shape)))
    y, variance = _moments(graph, graph.reshape(site.x, site.shape, shape), axes)
    if options.normalize_variance:
        y = graph.op("Div", y, graph.op("Add", graph.op("Sqrt", variance), options.eps))
    return graph.reshape(y, shape, site.top_shapes[0])


def _moments(graph: Graph, x: str, axes: list[int]) -> tuple[str, str]:
    """`x` less its mean, and its variance."""
    centred = graph.op("Sub", x, graph.op("ReduceMean", x, axes=axes))
    return centred, graph.op("ReduceMean", graph.op("Mul", centred, centred), axes=axes)


@converts("Reduction")
def _reduction(graph: Graph, site: Site) -> str:
    options = site.param.reduction_param
    axes = list(range(site.axis(options.axis), len(site.shape)))
    if options.operation == options.SUM:
        y = graph.op("ReduceSum", site.x, graph.integers(*axes), keepdims=0)
    else:
        kinds = {options.ASUM: "L1", options.SUMSQ: "SumSquare", options.MEAN: "Mean"}
        y = graph.op(f"Reduce{kinds[options.operation]}", site.x, axes=axes, keepdims=0)
    return graph.affine(y, options.coeff)


@converts("ArgMax")
def _arg_max(graph: Graph, site: Site) -> str:
    options, x, shape, axis = site.param.argmax_param, site.x, site.shape, 2
    has_axis = options.HasField("axis")
    if has_axis:
        axis = site.axis(options.axis)
    else:
        shape = (site.shape[0], 1, count(site.shape[1:]))
        x = graph.reshape(x, site.shape, shape)
    (size,) = fixed([shape[axis]])
    # Of equal values, Caffe takes the later and TopK the earlier.
    backward = graph.op("Slice", x, *map(graph.integers, (-1, -size - 1, axis, -1)))
    values, places = graph.several(2, "TopK", backward, graph.integers(options.top_k), axis=axis)
    y = graph.op("Sub", size - 1, graph.op("Cast", places, to=FLOAT))
    if options.out_max_val:
        y = values if has_axis else graph.op("Concat", y, values, axis=1)
    return y if has_axis else graph.pad_axes(y, 3, len(site.top_shapes[0]))
