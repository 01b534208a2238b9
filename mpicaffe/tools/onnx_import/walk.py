"""The pass over a model's nodes, which computes what is constant and converts the rest."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from mpicaffe.engines.layout import Shape
from mpicaffe.errors import UserError, format_shape, located, require, suggestion
from mpicaffe.formats.schema import LayerParameter
from mpicaffe.tools.onnx_import import names
from mpicaffe.tools.onnx_import.graph import CONVERTERS, Graph, Layer, Node, Value
from mpicaffe.tools.onnx_import.reading import load_tensors, malformed, quoted
from mpicaffe.tools.onnx_import.shapes import FLOATS
from mpicaffe.tools.output import printable

FIRST_OPSET = 7  # earlier ones broadcast by other rules
# On constants, such as shapes. The work of each is bounded by the size of its result.
_FOLDED = {
    *("Constant", "ConstantOfShape", "Shape", "Identity", "Cast", "CastLike"),
    *("Concat", "Expand", "Flatten", "Gather", "Reshape", "Slice", "Squeeze", "Unsqueeze"),
    *("Abs", "Add", "Ceil", "Clip", "Div", "Floor", "Max", "Min", "Mod", "Mul", "Neg", "Sub"),
    *("Equal", "Pow", "Reciprocal", "Sqrt", "Transpose", "Where"),
}
# A free batch is taken to be 2, since 1 could be mistaken for any other axis of that size.
_FREE_BATCH = 2
_DOMAINS = ("", "ai.onnx")


class Walk:
    def __init__(
        self, model: Any, folder: str, outputs: Sequence[str], size: Sequence[int] | None
    ) -> None:
        """`size` is the height and width of the input, in place of the file's."""
        body = model.graph
        opset = next((each.version for each in model.opset_import if each.domain in _DOMAINS), 0)
        newest = onnx.defs.onnx_opset_version()
        require(opset >= FIRST_OPSET, f"has opset {opset}; the oldest supported is {FIRST_OPSET}")
        require(opset <= newest, f"has opset {opset}, and onnx knows {newest}: upgrade onnx")
        outputs = list(dict.fromkeys(outputs or [end.name for end in body.output]))
        nodes = _needed(body.node, outputs)
        self._readers = Counter([*outputs, *(name for node in nodes for name in node.input)])
        stored = [tensor for tensor in body.initializer if tensor.name in self._readers]
        self._stored = {tensor.name for tensor in stored}
        inputs = [end for end in body.input if end.name not in self._stored]
        inputs = [end for end in inputs if end.name in self._readers]
        _check_operators(nodes, {end.name for end in inputs})
        inline = [each.t for node in nodes for each in node.attribute if each.HasField("t")]
        count = load_tensors([*stored, *inline], folder)

        self.graph = Graph(opset, model.producer_name == "mpicaffe", budget=2**24 + 8 * count)
        self._values: dict[str, Value] = {
            tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in stored
        }
        self._types: dict[str, int] = {}  # of the values that are layers
        require(inputs, "has no input")
        for end in inputs:
            with located(f"input {quoted(end.name)}"):
                self._add_input(end, size)
        for node, name in zip(nodes, names.layer_names(nodes), strict=True):
            place = f"{node.op_type} {quoted(node.name or node.output[0])}"
            with located(place), malformed(), np.errstate(all="raise", under="ignore"):
                self._visit(node, name)
        self.outputs: dict[str, Layer] = {}
        for name in outputs:
            value = self._values[name]
            require(isinstance(value, Layer), f"its output {quoted(name)} is a constant")
            self.outputs[name] = value  # type: ignore[assignment]

    def _add_input(self, end: Any, size: Sequence[int] | None) -> None:
        kind = end.type.tensor_type
        require(kind.elem_type in FLOATS, "must be a tensor of floating-point numbers")
        sizes = [max(dim.dim_value, 0) for dim in kind.shape.dim]
        require(2 <= len(sizes) <= 32, "must have an axis for the batch, and up to 31 more")
        if size:
            require(len(sizes) == 4, "is no batch of images, so it has no --height and --width")
            sizes[2:] = size
        found = format_shape(sizes).replace("x0", "x?")
        require(all(sizes[1:]), f"has free sizes ({found}); give an image's --height and --width")
        param = LayerParameter(name=names.cleaned(end.name) or "data", type="Input")
        param.input_param.shape.add(dim=[sizes[0] or 1, *sizes[1:]])
        shape = _checked((sizes[0] or _FREE_BATCH, *sizes[1:]))
        self.graph.layers.append(Layer(param, (), shape))
        self._values[end.name], self._types[end.name] = self.graph.layers[-1], kind.elem_type

    def _visit(self, node: Any, name: str) -> None:
        for each in filter(None, node.input):
            require(each in self._values, f"reads {quoted(each)}, which nothing before it gives")
        result, *others = node.output
        require(not any(self._readers[x] for x in others if x), "only its first output can be used")
        require(result not in self._values, f"gives {quoted(result)} a second time")
        inputs = [self._values[each] if each else None for each in node.input]
        dtype, shape = self._infer(node)
        blobs = [value for value in _read_for_values(node, inputs) if isinstance(value, Layer)]
        if not blobs:
            self._values[result] = self._fold(node, shape)
            if node.op_type in ("Constant", "Identity") and self._stored.issuperset(node.input):
                self._stored.add(result)
            return
        require(dtype in FLOATS, "its result must be floating-point")
        require(
            len(shape) > 1 and min(shape) > 0 and shape[0] == blobs[0].shape[0],
            f"turns {format_shape(blobs[0].shape)} into {format_shape(shape)}, "
            "but every result must have the batch as its first axis, and values along others",
        )
        attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        is_stored = [each in self._stored for each in node.input]
        is_only = [self._readers[each] == 1 for each in node.input]
        info = Node(self.graph, node.op_type, name, inputs, attributes, shape, is_stored, is_only)
        self._values[result], self._types[result] = CONVERTERS[node.op_type](info), dtype

    def _infer(self, node: Any) -> tuple[int, Shape]:
        """The type and shape of the first result. This also checks the node against its schema."""
        types, data = {}, {}
        for name in filter(None, node.input):
            value = self._values[name]
            if isinstance(value, Layer):
                dtype = self._types[name]
            else:
                dtype = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
                if value.size <= 64:  # it may be a shape, axes or pads
                    data[name] = onnx.numpy_helper.from_array(value)
            types[name] = onnx.helper.make_tensor_type_proto(dtype, value.shape)
        for each in node.attribute:
            is_count = each.name in ("strides", "dilations", "kernel_shape")
            require(not is_count or min(each.ints, default=0) > 0, f"{each.name} must be positive")
        schema = onnx.defs.get_schema(node.op_type, self.graph.opset)
        results = onnx.shape_inference.infer_node_outputs(schema, node, types, data)
        kind = results[node.output[0]].tensor_type
        require(
            kind.HasField("shape") and all(dim.HasField("dim_value") for dim in kind.shape.dim),
            "the shape of its result depends on the data",
        )
        return kind.elem_type, _checked(tuple(dim.dim_value for dim in kind.shape.dim))

    def _fold(self, node: Any, shape: Shape) -> np.ndarray:
        self.graph.spend(math.prod(shape) * len(node.input))
        feeds = {}
        for name in filter(None, node.input):
            value = self._values[name]
            if isinstance(value, Layer):  # only its shape or its type is read
                dtype = onnx.helper.tensor_dtype_to_np_dtype(self._types[name])
                value = np.broadcast_to(np.zeros((), dtype), value.shape)
            feeds[name] = value
        opset = self.graph.opset
        if node.op_type == "Slice" and opset < 10:  # onnx evaluates only the later form
            given = {each.name: np.array(each.ints) for each in node.attribute}
            feeds = {"data": feeds[node.input[0]]}
            feeds |= {name: given[name] for name in ("starts", "ends", "axes") if name in given}
            node, opset = onnx.helper.make_node("Slice", list(feeds), node.output), 10
        # Given a node alone, the evaluator would take the newest opset.
        body = onnx.GraphProto(node=[node])
        evaluator = ReferenceEvaluator(body, opsets={node.domain: opset})
        return np.asarray(evaluator.run(node.output[:1], feeds)[0])


def _checked(shape: Shape) -> Shape:
    is_sane = min(shape, default=0) >= 0 and math.prod(filter(None, shape)) < 2**31
    require(is_sane, f"has the shape {format_shape(shape)}; a blob holds up to 2**31 values")
    return shape


def _read_for_values(node: Any, inputs: Sequence[Any]) -> Sequence[Any]:
    return inputs[: {"Shape": 0, "CastLike": 1}.get(node.op_type)]


def _needed(nodes: Sequence[Any], outputs: Sequence[str]) -> list[Any]:
    require(outputs, "has no output")
    known = [name for node in nodes for name in node.output if name]
    if unknown := min(set(outputs).difference(known), default=""):
        advice = printable(suggestion(unknown[:200], known))
        raise UserError(f"no node gives {quoted(unknown)}{advice}")
    needed, kept = set(outputs), []
    for node in reversed(nodes):
        if needed.intersection(node.output):
            needed.update(filter(None, node.input))
            kept.append(node)
    return kept[::-1]


def _check_operators(nodes: Sequence[Any], inputs: set[str]) -> None:
    """One error names all that are refused."""
    varying = set(inputs)
    refused: dict[str, Any] = {}  # the first node of each kind
    for node in nodes:
        varies = not varying.isdisjoint(_read_for_values(node, node.input))
        if varies:
            varying.update(filter(None, node.output))
        kind = node.op_type if node.domain in _DOMAINS else f"{node.domain}.{node.op_type}"
        if any(each.HasField("sparse_tensor") for each in node.attribute):
            kind = f"sparse {kind}"
        if kind not in (CONVERTERS if varies else _FOLDED):
            note = " of constants" * (kind in CONVERTERS)
            refused.setdefault(printable(kind[:100]) + note, node)
    kinds = [
        f"{kind} (first at {quoted(node.name or node.output[0])})" for kind, node in refused.items()
    ]
    first = next((name for node in refused.values() for name in node.input if name in varying), "")
    require(
        not refused,
        f"ONNX import does not cover {', '.join(kinds[:20])}"
        + f"; --blobs={quoted(first)} takes the part before" * (first not in ("", *inputs)),
    )
