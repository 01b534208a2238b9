"""Converters of operators that compute on elements, channels or whole samples."""

import copy
import dataclasses
import math

import numpy as np

from mpicaffe.engines.operations.pooling import LOWEST
from mpicaffe.errors import format_shape, require
from mpicaffe.tools.onnx_import.graph import (
    FROZEN,
    MATRIX_FILLER,
    Layer,
    Node,
    converts,
    unless_default,
)
from mpicaffe.tools.onnx_import.shapes import before_reshaping, reshaped

_PLAIN = {
    "Abs": "AbsVal",
    "Exp": "Exp",
    "HardSwish": "HardSwish",
    "Log": "Log",
    "Relu": "ReLU",
    "Sigmoid": "Sigmoid",
    "Softplus": "BNLL",
    "Tanh": "TanH",
}
_GATES = ("Sigmoid", "Clip")  # a hard sigmoid ends in a Clip
_KEPT_STATISTICS = 0.9  # PyTorch's and ONNX's default. Caffe's 0.999 would lag behind a short run.


@converts(*_PLAIN)
def _plain(node: Node) -> Layer:
    return node.add(_PLAIN[node.kind], node.x)


@converts("LeakyRelu")
def _leaky_relu(node: Node) -> Layer:
    slope = node.attributes.get("alpha", 0.01)
    return node.add("ReLU", node.x, relu_param={"negative_slope": slope})


@converts("Elu")
def _elu(node: Node) -> Layer:
    return node.add("ELU", node.x, elu_param={"alpha": node.attributes.get("alpha", 1)})


@converts("PRelu")
def _prelu(node: Node) -> Layer:
    start, slopes = _span(node, node.x, node.weight(1))
    require(slopes.size == 1 or (start, slopes.ndim) == (1, 1), "needs a slope for each channel")
    if slopes.ndim:
        return node.add("PReLU", node.x, weights=[slopes])
    return node.add("PReLU", node.x, weights=[slopes], prelu_param={"channel_shared": True})


@converts("Clip")
def _clip(node: Node) -> Layer:
    low = np.asarray(node.option("min", 1, LOWEST)).item()
    high = np.asarray(node.option("max", 2, -LOWEST)).item()
    if low == 0 and high >= -LOWEST:
        return node.add("ReLU", node.x)
    return node.add("Clip", node.x, clip_param={"min": low, "max": high})


@converts("HardSigmoid")
def _hard_sigmoid(node: Node) -> Layer:
    line = {"scale": node.attributes.get("alpha", 0.2), "shift": node.attributes.get("beta", 0.5)}
    x = node.add("Power", node.x, suffix="_line", power_param=line)
    return node.add("Clip", x, clip_param={"min": 0, "max": 1})


def _swish(node: Node, x: Layer, beta: float) -> Layer:
    return node.add("Swish", x, swish_param=unless_default(1, beta=beta) or None)


@converts("Swish")
def _swish_operator(node: Node) -> Layer:
    return _swish(node, node.x, node.attributes.get("alpha", 1))


@converts("Pow")
def _power(node: Node) -> Layer:
    require(node.weight(1).size == 1, "needs one exponent for all elements")
    return node.add("Power", node.x, power_param={"power": node.weight(1).item()})


@converts("Softmax")
def _softmax(node: Node) -> Layer:
    is_old = node.graph.opset < 13  # it then spans all axes from `axis` on
    axis = node.attributes.get("axis", 1 if is_old else -1) % len(node.shape)
    require(not is_old or math.prod(node.shape[axis + 1 :]) == 1, "spans several axes")
    return node.add("Softmax", node.x, softmax_param=unless_default(1, axis=axis) or None)


@converts("Gemm", "MatMul")
def _inner_product(node: Node) -> Layer:
    given, x, matrix = node.attributes, node.x, node.weight(1)
    require(not given.get("transA"), "transA is not supported")
    require(matrix.ndim == 2, f"needs a matrix, not {format_shape(matrix.shape)}")
    weights = [matrix if given.get("transB") else matrix.T]
    if given.get("alpha", 1) != 1:
        node.graph.spend(matrix.size)
        weights[0] = weights[0] * np.float32(given["alpha"])
    if node.constant(2) is not None:
        bias = np.broadcast_to(node.weight(2), (1, len(weights[0])))[0]
        weights.append(bias * np.float32(given.get("beta", 1)))
    options = {
        "num_output": node.shape[-1],
        **unless_default(1, axis=len(x.shape) - 1),
        **unless_default(True, bias_term=len(weights) == 2),
        "weight_filler": MATRIX_FILLER,
    }
    x = before_reshaping(x) if len(x.shape) == 2 else x  # the layer flattens its bottom itself
    return node.add("InnerProduct", x, weights=weights, inner_product_param=options)


@converts("BatchNormalization")
def _batch_norm(node: Node) -> Layer:
    require(node.attributes.get("spatial", 1), "statistics for each pixel are not supported")
    gain, shift, mean, variance = map(node.weight, range(1, 5))
    # Caffe keeps decayed sums. At the weight where those level off, they go on as ONNX's averages.
    weight = np.array([1 / (1 - _KEPT_STATISTICS)], np.float32)
    eps = np.float32(node.attributes.get("epsilon", 1e-5))
    options = {"moving_average_fraction": _KEPT_STATISTICS}
    options |= unless_default(np.float32(1e-5), eps=eps)
    sums = [mean * weight, variance * weight, weight]
    y = node.add("BatchNorm", node.x, weights=sums, batch_norm_param=options)
    if node.graph.is_ours and (gain == 1).all() and not shift.any():
        return y  # a Scale was exported apart
    affine = {"bias_term": True}
    return node.add("Scale", y, suffix="_scale", weights=[gain, shift], scale_param=affine)


@converts("Sum", "Max")
def _several(node: Node) -> Layer:
    terms = [node.blob(index) for index in range(len(node.inputs))]
    options = {"operation": "MAX"} if node.kind == "Max" else None
    return node.add("Eltwise", *terms, eltwise_param=options) if terms[1:] else terms[0]


@converts("Add", "Sub", "Mul", "Div")
def _binary(node: Node) -> Layer:
    is_blob = [isinstance(value, Layer) for value in node.inputs]
    if all(is_blob):
        return _of_blobs(node, node.blob(0), node.blob(1))
    index = is_blob.index(True)
    x, constant = node.blob(index), node.weight(1 - index)
    if node.kind in ("Add", "Mul"):
        # What comes before the first weights prepares the input, and is not to be learned.
        is_frozen = not x.depends_on_learning
        return _with_constant(node, index, x, constant, is_frozen=is_frozen)
    if index == 1:
        inverse = {"scale": -1} if node.kind == "Sub" else {"power": -1}
        x = node.add("Power", x, suffix="_inverse", shape=x.shape, power_param=inverse)
    else:
        node.graph.spend(constant.size)
        constant = -constant if node.kind == "Sub" else 1 / constant
    return _with_constant(node, index, x, constant, is_frozen=True)


def _span(node: Node, x: Layer, constant: np.ndarray) -> tuple[int, np.ndarray]:
    """The first axis along which a constant varies, and its values from there to the last such."""
    constant = np.asarray(constant)
    found = f"{format_shape(constant.shape)} and {format_shape(x.shape)}"
    require(x.shape == node.shape, f"broadcasting {found} is not supported")
    sizes = (1,) * (len(x.shape) - constant.ndim) + constant.shape
    axes = [axis for axis, size in enumerate(sizes) if size > 1]
    if not axes:
        return 0, constant.reshape(())
    require(axes[0], f"its constant differs between the samples of a batch: {found}")
    span = slice(axes[0], axes[-1] + 1)
    return axes[0], np.broadcast_to(constant.reshape(sizes[span]), x.shape[span])


def _with_constant(
    node: Node, index: int, x: Layer, constant: np.ndarray, *, is_frozen: bool
) -> Layer:
    start, values = _span(node, x, constant)
    multiplies = node.kind in ("Mul", "Div")
    takes_bias = not (multiplies or is_frozen) and node.is_only_reader[index]
    if takes_bias and (biased := _with_bias(node, x, start, values)):
        return biased
    if not values.ndim:
        line, earlier = {"scale" if multiplies else "shift": values.item()}, x.param.power_param
        if not multiplies and x.type == "Power" and (earlier.power, earlier.shift) == (1, 0):
            x, line["scale"] = x.bottoms[0], earlier.scale
        return node.add("Power", x, power_param=line)
    kind = "Scale" if multiplies else "Bias"
    axes = unless_default(1, axis=start, num_axes=values.ndim)
    options = {f"{kind.lower()}_param": axes or None, "param": [FROZEN] * is_frozen}
    return node.add(kind, x, weights=[values], **options)  # type: ignore[arg-type]


def _with_bias(node: Node, x: Layer, start: int, values: np.ndarray) -> Layer | None:
    """The layer `x` with these values as its bias, if it could have one and has none."""
    field = {
        "Convolution": "convolution_param",
        "InnerProduct": "inner_product_param",
        "Scale": "scale_param",
    }.get(x.type)
    if not field or len(x.weights) != 1 or x.param.param:
        return None
    axis = getattr(x.param, field).axis
    if (start, values.shape) != (axis, x.shape[axis : axis + 1]):
        return None
    if x.type == "Scale" and x.weights[0].ndim != 1:
        return None
    biased = dataclasses.replace(x, param=copy.copy(x.param), weights=[*x.weights, values])
    getattr(biased.param, field).bias_term = True
    node.graph.layers.append(biased)
    return biased


def _of_blobs(node: Node, a: Layer, b: Layer) -> Layer:
    require(node.kind != "Div", "only division by a constant is supported")
    if node.kind == "Mul" and (gated := _self_gated(node, a, b) or _self_gated(node, b, a)):
        return gated
    # An image may be 1x1 at the size of the import alone, and its gate is so at every size.
    is_point = node.kind == "Mul" and node.shape[2:] == (1, 1)
    if is_point and a.type in _GATES:
        a, b = b, a
    if a.shape == b.shape and not (is_point and b.type in _GATES and a.type not in _GATES):
        options = {"Mul": {"operation": "PROD"}, "Sub": {"coeff": [1, -1]}}.get(node.kind)
        return node.add("Eltwise", a, b, eltwise_param=options)
    # As in squeeze and excitation: one value for each sample and channel.
    x, gate = (a, b) if a.shape == node.shape else (b, a)
    require(
        node.kind != "Sub"
        and x.shape == node.shape
        and gate.shape == x.shape[:2] + (1,) * (len(x.shape) - 2),
        f"broadcasting {format_shape(a.shape)} and {format_shape(b.shape)} is not supported",
    )
    gate = reshaped(node, gate, x.shape[:2], "_gate")
    if node.kind == "Mul":
        return node.add("Scale", x, gate, scale_param={"axis": 0})
    return node.add("Bias", x, gate, bias_param={"axis": 0})


def _self_gated(node: Node, x: Layer, gate: Layer) -> Layer | None:
    """One layer for x * sigmoid(beta * x), or for x * hard_sigmoid(x)."""
    if gate.type not in _GATES:
        return None
    (inner,), scale, shift = gate.bottoms, 1.0, 0.0
    if inner is not x and inner.type == "Power" and inner.param.power_param.power == 1:
        scale, shift = inner.param.power_param.scale, inner.param.power_param.shift
        inner = inner.bottoms[0]
    if inner is not x:
        return None
    if gate.type == "Sigmoid":
        return None if shift else _swish(node, x, scale)
    found = scale, shift, gate.param.clip_param.min, gate.param.clip_param.max
    return node.add("HardSwish", x) if np.allclose(found, (1 / 6, 0.5, 0, 1), atol=0) else None
