"""From converted layers to a net: its blobs, its order of colours, and its text."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from google.protobuf import text_format

from mpicaffe.formats.schema import LayerParameter, NetParameter
from mpicaffe.tools.namer import Namer
from mpicaffe.tools.onnx_import.graph import FROZEN, Layer
from mpicaffe.tools.onnx_import.names import cleaned

_IN_PLACE = {
    *("BatchNorm", "Bias", "Clip", "Dropout", "ELU", "HardSwish", "Power", "PReLU", "ReLU"),
    *("Scale", "Swish"),
}
_SHARING = {"Input", "Flatten", "Reshape"}  # their tops are a script's or, in Caffe, their bottoms'
_WIDTH = 100


def used_layers(layers: Sequence[Layer], outputs: Iterable[Layer]) -> list[Layer]:
    needed = set(outputs)
    for layer in reversed(layers):
        if layer in needed:
            needed.update(layer.bottoms)
    return [layer for layer in layers if layer in needed]


def _readers(layers: Sequence[Layer]) -> dict[Layer, list[Layer]]:
    readers = defaultdict(list)
    for layer in layers:
        for bottom in layer.bottoms:
            readers[bottom].append(layer)
    return readers


def reverse_colours(layers: list[Layer], image: Layer, outputs: Iterable[Layer]) -> None:
    """Make the net take an input's channels in the opposite order."""
    readers = _readers(layers)
    last = image
    while [layer.type for layer in readers[last]] in (["Pad"], ["Power"]):  # blind to channels
        if last in outputs:
            break
        (last,) = readers[last]
    if last not in outputs and all(
        layer.type == "Convolution" and layer.param.convolution_param.group == 1
        for layer in readers[last]
    ):
        for layer in readers[last]:
            layer.weights[0] = layer.weights[0][:, ::-1]
        return
    param = LayerParameter(name=f"{image.param.name}_rgb", type="Convolution")
    param.param.add(**FROZEN)  # type: ignore[arg-type]
    options = param.convolution_param
    options.num_output, options.kernel_size[:], options.bias_term = 3, [1], False
    swap = Layer(param, [image], image.shape, [np.eye(3, dtype=np.float32)[::-1, :, None, None]])
    for layer in readers[image]:
        layer.bottoms = [swap if bottom is image else bottom for bottom in layer.bottoms]
    layers.insert(layers.index(image) + 1, swap)


def connect(layers: Sequence[Layer], outputs: Mapping[str, Layer]) -> None:
    """Name the layers, and give each its bottoms and its top."""
    names, blobs = Namer(), Namer()
    # Weights are matched by name, so their layers choose first.
    for layer in sorted(layers, key=lambda layer: not layer.weights):
        layer.param.name = names.take(layer.param.name)
    readers, ends = _readers(layers), set(outputs.values())
    heads: dict[Layer, Layer] = {}  # of each in-place chain
    for layer in layers:
        heads[layer] = layer
        if layer.type in _IN_PLACE and len(layer.bottoms) == 1:
            (x,) = layer.bottoms
            if x.type not in _SHARING and len(readers[x]) == 1 and x not in ends:
                heads[layer] = heads[x]
    wishes = {layer: layer.param.name for layer in layers if layer.type == "Input"}
    for name, layer in outputs.items():
        if cleaned(name) == name and not name.isdigit():  # not one that an exporter made up
            wishes.setdefault(heads[layer], name)
    for head in heads.values():
        wishes.setdefault(head, head.param.name)
    tops = {head: blobs.take(wish) for head, wish in wishes.items()}
    for layer in layers:
        layer.param.bottom.extend(tops[heads[bottom]] for bottom in layer.bottoms)
        layer.param.top.append(tops[heads[layer]])


def net_text(net: NetParameter, comment: str) -> str:
    """A layer takes one line if it fits, so that a deep net can be read."""
    lines = [f"# {comment}"] * bool(comment) + [f'name: "{net.name}"', ""]
    for layer in net.layer:
        ends = [f'{end}: "{blob}"' for end in ("bottom", "top") for blob in getattr(layer, end)]
        parts = [f'name: "{layer.name}" type: "{layer.type}"', *ends]
        options = LayerParameter()
        options.CopyFrom(layer)
        for field in ("name", "type", "bottom", "top"):
            options.ClearField(field)
        parts += filter(None, [text_format.MessageToString(options, as_one_line=True)])
        line = f"layer {{ {' '.join(parts)} }}"
        if len(line) <= _WIDTH or layer.type == "Input":  # which a training net replaces
            lines.append(line)
            continue
        lines += ["layer {", " "]
        for part in parts:
            if len(lines[-1]) + len(part) >= _WIDTH and lines[-1].strip():
                lines.append(" ")
            lines[-1] += f" {part}"
        lines.append("}")
    return "\n".join(lines) + "\n"
