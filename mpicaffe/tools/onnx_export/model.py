"""The whole model: its inputs, its outputs, their names, and which of their sizes are free."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import onnx

from mpicaffe.core.forks import FORKS
from mpicaffe.engines.layout import Shape
from mpicaffe.errors import UserError, located, require
from mpicaffe.formats.binaryproto import SIZE_LIMIT
from mpicaffe.formats.schema import LayerParameter
from mpicaffe.log import log
from mpicaffe.net import Net, dialects
from mpicaffe.net.places import describe
from mpicaffe.tools.onnx_export import graph as graphs
from mpicaffe.tools.onnx_export.graph import (
    CONVERTERS,
    FREE,
    Converter,
    Graph,
    LayerInfo,
    NeedsFixedSize,
)

Shapes = dict[str, Shape]  # by blob


def _converter(layer: LayerParameter) -> Converter | None:
    if meaning := dialects.meaning(layer):
        return FORKS[layer.dialect].load(meaning.export) if meaning.export else None
    return CONVERTERS.get(layer.type)


def check_layer_types(layers: Sequence[LayerParameter]) -> None:
    """Of settled layers."""
    refused: dict[str, list[str]] = {}
    for layer in layers:
        if layer.type != "Input" and not _converter(layer):
            refused.setdefault(layer.type, []).append(f'"{layer.name}"')
    kinds = [
        f"{kind} ({', '.join(names[:3])}{' ...' * (len(names) > 3)})"
        for kind, names in refused.items()
    ]
    require(
        not refused,
        f"ONNX export does not cover {', '.join(kinds)}; "
        "give a deploy net without them, or --blobs for the part before them",
    )


def build_model(net: Net, outputs: Sequence[str] = ()) -> Any:
    """The outputs are by default the blobs that layers compute and none reads."""
    layers = [node.layer.param for node in net.nodes]
    inputs = [top for layer in layers if layer.type == "Input" for top in layer.top]
    computed = [top for layer in layers if layer.type != "Input" for top in layer.top]
    outputs = outputs or [top for top in dict.fromkeys(computed) if top in net.outputs]
    with located(net.origin):
        require(outputs, "has no output")
        size = sum(4 * blob.count for node in net.nodes for blob in node.layer.blobs)
        require(size < SIZE_LIMIT, "its weights exceed the 2 GiB that an ONNX file can hold")
        given = {name: blob.shape for name, blob in net.blobs.items()}
        read = [name for name in inputs if any(name in layer.bottom for layer in layers)]
        for axes in _batch_axes({name: given[name] for name in read if given[name]}):
            with suppress(NeedsFixedSize):
                shapes = _free_shapes(net, axes)
                batch = next(given[name][axis] for name, axis in axes.items())
                return _convert(net, inputs, outputs, shapes, given, batch)
        if read:
            log.warning("%s works for one batch size only, and so will its export", net.origin)
        return _convert(net, inputs, outputs, given, given, 0)


def _batch_axes(shapes: Shapes) -> Iterator[dict[str, int]]:
    """Guesses at which axes of which inputs hold the batch, the likeliest first."""
    for first, shape in list(shapes.items())[:1]:
        yield {name: 0 for name, other in shapes.items() if other[0] == shape[0]}
        if len(shape) > 1:  # steps x streams, with states of 1 x streams and inputs for each stream
            leading = (shape[:2], (1, shape[1]))
            axes = {name: int(other[:2] in leading) for name, other in shapes.items()}
            streams = {name: axis for name, axis in axes.items() if shapes[name][axis] == shape[1]}
            if len(streams) > 1:
                yield streams
        yield {first: 0}


def _free_shapes(net: Net, axes: Mapping[str, int]) -> Shapes:
    """Try twice the batch, and see which sizes follow."""
    given = {name: blob.shape for name, blob in net.blobs.items()}
    try:
        for name, axis in axes.items():
            shape = given[name]
            net.blobs[name].reshape(*shape[:axis], 2 * shape[axis], *shape[axis + 1 :])
        net.reshape()
        return {
            name: tuple(
                size if size == other else FREE
                for size, other in zip(shape, net.blobs[name].shape, strict=True)
            )
            for name, shape in given.items()
        }
    except UserError:
        raise NeedsFixedSize from None
    finally:
        for name in axes:
            net.blobs[name].reshape(*given[name])
        net.reshape()


def _convert(
    net: Net, inputs: list[str], outputs: Sequence[str], shapes: Shapes, given: Shapes, batch: int
) -> Any:
    graph = Graph(reserved=[*net.blobs, ""])
    values = {name: name for name in inputs}
    for node in net.nodes:
        param = node.layer.param
        if param.type == "Input":
            continue
        info = LayerInfo(
            param,
            [values[name] for name in param.bottom],
            [shapes[name] for name in param.bottom],
            [shapes[name] for name in param.top],
            [node.layer.parameter(index) for index in range(len(node.layer.blobs))],
            node.layer,
        )
        graph.scope = param.name
        with located(describe(param)):
            convert = _converter(param)
            assert convert, "check_layer_types comes first"
            require(node.layer.is_built_in, "is a plugin's layer, which cannot be exported")
            require(
                not graph.varying.keys() & info.inputs,
                "reads a blob whose size depends on the data; --blobs can end the model there",
            )
            tops = convert(graph, info)
        values.update(zip(param.top, [tops] if isinstance(tops, str) else tops, strict=True))

    def declare(name: str, blob: str) -> Any:
        sizes = [
            size if free != FREE else "batch" if size == batch else f"{blob}_{axis}"
            for axis, (free, size) in enumerate(zip(shapes[blob], given[blob], strict=True))
        ]
        for axis, size_name in graph.varying.get(values[blob], {}).items():
            sizes[axis] = size_name
        return onnx.helper.make_tensor_value_info(name, graphs.FLOAT, sizes)

    names = _name_values(graph, values, inputs, outputs)
    nodes, constants = _used(graph, names)
    body = onnx.helper.make_graph(
        nodes,
        net.name or "net",
        list(map(declare, inputs, inputs)),
        list(map(declare, names, outputs)),
        constants,
    )
    opsets = [onnx.helper.make_opsetid("", graphs.OPSET)]
    return onnx.helper.make_model(
        body, producer_name="mpicaffe", opset_imports=opsets, ir_version=graphs.IR_VERSION
    )


def _name_values(
    graph: Graph, values: Mapping[str, str], inputs: Sequence[str], outputs: Sequence[str]
) -> list[str]:
    """Give each blob's name to its last value. Returns the outputs' names."""
    produced = {name for node in graph.nodes for name in node.output}
    renamed: dict[str, str] = {}
    names = {blob: blob for blob in values if blob not in inputs}
    for blob in outputs:
        if blob in inputs:
            names[blob] = graph.fresh(f"{blob}_out")
            log.warning('The output "%s" is also an input, so it is called "%s"', blob, names[blob])
    for blob in dict.fromkeys([*outputs, *names]):
        value = values[blob]
        if value in produced and value not in renamed:
            renamed[value] = names[blob]
        elif blob in outputs:
            graph.nodes.append(onnx.helper.make_node("Identity", [value], [names[blob]]))
    for node in graph.nodes:
        for ends in (node.input, node.output):
            ends[:] = [renamed.get(name, name) for name in ends]
    return [names[blob] for blob in outputs]


def _used(graph: Graph, outputs: Sequence[str]) -> tuple[list[Any], list[Any]]:
    needed, nodes = set(outputs), []
    for node in reversed(graph.nodes):
        if needed.intersection(node.output):
            needed.update(node.input)
            nodes.append(node)
    return nodes[::-1], [tensor for tensor in graph.constants if tensor.name in needed]
