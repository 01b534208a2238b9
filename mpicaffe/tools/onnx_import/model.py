"""The whole model, as a net and its weights."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from mpicaffe.core.context import Context
from mpicaffe.engines import create_engine
from mpicaffe.errors import format_shape, located, require
from mpicaffe.formats import schema
from mpicaffe.formats.binaryproto import SIZE_LIMIT
from mpicaffe.formats.contents import LayerWeights, Weights
from mpicaffe.formats.schema import NetParameter
from mpicaffe.log import log
from mpicaffe.net import Net
from mpicaffe.tools.onnx_import.graph import Layer
from mpicaffe.tools.onnx_import.names import cleaned
from mpicaffe.tools.onnx_import.net import connect, net_text, reverse_colours, used_layers
from mpicaffe.tools.onnx_import.reading import malformed, read_model
from mpicaffe.tools.onnx_import.walk import Walk

_COLOURS = "The net takes colours as B, G, R, as data layers give them; the file took R, G, B."
_NO_BATCH_NORM = (
    "The file has no BatchNorm. If the model had, torch.onnx.export folded it into the "
    "convolutions; optimize=False keeps it for fine-tuning."
)


class Imported(NamedTuple):
    text: str  # of the deploy net
    weights: Weights
    notes: list[str]  # for the user


def import_model(
    path: str, *, blobs: Sequence[str], size: Sequence[int] | None, colors: str
) -> Imported:
    """`colors` is the order that the file takes: "rgb", "bgr", or empty if unknown."""
    model = read_model(path)
    with located(path):
        with malformed():
            walk = Walk(model, os.path.dirname(path) or ".", blobs, size)
        ends = set(walk.outputs.values())
        layers = used_layers(walk.graph.layers, ends)
        count = sum(array.size for layer in layers for array in layer.weights)
        require(4 * count < SIZE_LIMIT, "its layers' weights exceed the limit of 2 GiB")
        inputs = [layer for layer in layers if layer.type == "Input"]
        require(ends.isdisjoint(inputs), "an output of it is an input, unchanged")
        images = [layer for layer in inputs if len(layer.shape) == 4 and layer.shape[1] == 3]
        if colors and not images:
            log.warning("--colors is ignored: no input is an image of three channels")
        is_rgb = bool(images) and (colors == "rgb" if colors else not walk.graph.is_ours)
        for image in images * is_rgb:
            reverse_colours(layers, image, ends)
        connect(layers, walk.outputs)
        name = cleaned(Path(path).stem)
        param = NetParameter(name=name, layer=[layer.param for layer in layers])
        _check(param, layers)
    notes = list(_notes(layers, [*inputs, *dict.fromkeys(walk.outputs.values())], count))
    if model.producer_name == "pytorch" and all(layer.type != "BatchNorm" for layer in layers):
        notes.append(_NO_BATCH_NORM)
    if is_rgb:
        notes.append(f"{_COLOURS} --colors=bgr leaves the order alone.")
    saved = [
        LayerWeights(
            layer.param.name,
            dict(enumerate(layer.weights)),
            definition=layer.param.SerializeToString(),
        )
        for layer in layers
    ]
    return Imported(net_text(param, _COLOURS * is_rgb), Weights(name, saved), notes)


def _check(param: NetParameter, layers: Sequence[Layer]) -> None:
    """Build the net, so that what its layers refuse is refused here."""
    trial = NetParameter()
    trial.CopyFrom(param)
    trial.state.phase = schema.TEST
    context = Context(create_engine("reference", "float32", 1), seed=0)
    net = Net(trial, context, origin="the net made from it", forward_only=True)
    built = {node.name: node for node in net.nodes}
    for layer in layers:
        node = built[layer.param.name]
        shapes = [node.top[0].shape[1:], *(blob.shape for blob in node.layer.blobs)]
        given = [layer.shape[1:], *(array.shape for array in layer.weights)]
        for ours, theirs in zip(shapes, given, strict=True):
            require(
                ours == theirs,
                f'layer "{node.name}" has a top or weights of {format_shape(ours)}, '
                f"where the file has {format_shape(theirs)}",
            )


def _notes(layers: Sequence[Layer], ends: Sequence[Layer], count: int) -> Iterator[str]:
    for layer in ends:
        kind = "Input" if layer.type == "Input" else "Output"
        yield f'{kind} "{layer.param.top[0]}": batch x {" x ".join(map(str, layer.shape[1:]))}'
    yield f"{len(layers)} layers with {count:,} weights"
    if learned := [layer for layer in layers if layer.type in ("Convolution", "InnerProduct")]:
        yield f'For other classes, rename "{learned[-1].param.name}" and set its num_output'
