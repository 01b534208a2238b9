"""Converters of operators that move values."""

import onnx

from mpicaffe.engines.layout import Shape
from mpicaffe.errors import require
from mpicaffe.tools.onnx_import.graph import Layer, Node, converts, unless_default

FLOATS = [getattr(onnx.TensorProto, name) for name in ("FLOAT", "FLOAT16", "BFLOAT16", "DOUBLE")]


@converts("Identity", "CastLike")
def _identity(node: Node) -> Layer:
    return node.x


@converts("Cast")
def _cast(node: Node) -> Layer:
    require(node.attributes["to"] in FLOATS, "only a cast to floating point is supported")
    return node.x


@converts("Dropout")
def _dropout(node: Node) -> Layer:
    ratio = node.option("ratio", 1, 0.5)
    return node.add("Dropout", node.x, dropout_param={"dropout_ratio": ratio}) if ratio else node.x


def before_reshaping(x: Layer) -> Layer:
    return x.bottoms[0] if x.type in ("Flatten", "Reshape") else x


def reshaped(node: Node, x: Layer, shape: Shape, suffix: str = "") -> Layer:
    x = before_reshaping(x)
    if x.shape == shape:
        return x
    if len(shape) == 2:
        return node.add("Flatten", x, suffix=suffix, shape=shape)
    options = {"shape": {"dim": [0, *shape[1:]]}}
    return node.add("Reshape", x, suffix=suffix, shape=shape, reshape_param=options)


@converts("Reshape", "Flatten", "Squeeze", "Unsqueeze")
def _reshape(node: Node) -> Layer:
    node.constant(1)
    return reshaped(node, node.x, node.shape)


@converts("Concat")
def _concat(node: Node) -> Layer:
    parts = [node.blob(index) for index in range(len(node.inputs))]
    if len(parts) == 1:
        return parts[0]
    options = unless_default(1, axis=node.attributes["axis"] % len(node.shape))
    return node.add("Concat", *parts, concat_param=options or None)
