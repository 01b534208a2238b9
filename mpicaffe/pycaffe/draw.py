"""Pictures of nets, by Graphviz."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mpicaffe.errors import UserError, import_extra, require
from mpicaffe.formats import legacy
from mpicaffe.formats.files import replacing
from mpicaffe.formats.schema import LayerParameter, NetParameter, PoolingParameter

__all__ = [
    "BLOB_STYLE",
    "LAYER_STYLE_DEFAULT",
    "NEURON_LAYER_STYLE",
    "choose_color_by_layertype",
    "draw_net",
    "draw_net_to_file",
    "get_edge_label",
    "get_layer_label",
    "get_layer_lr_mult",
    "get_pooling_types_dict",
    "get_pydot_graph",
]

DIRECTIONS = ("LR", "RL", "TB", "BT")
# Boxes, because Graphviz reads markup in the label of a record.
LAYER_STYLE_DEFAULT = {"shape": "box", "style": "filled", "fillcolor": "#A9C7F5"}
NEURON_LAYER_STYLE = {"shape": "box", "style": "filled", "fillcolor": "#B8E8B0"}
BLOB_STYLE = {"shape": "ellipse", "style": "filled", "fillcolor": "#EEEEEE"}

_CONVOLUTIONS = ("Convolution", "ConvolutionDepthwise", "Deconvolution")
_LEARNING = (*_CONVOLUTIONS, "InnerProduct")
_COLORS = dict.fromkeys(_CONVOLUTIONS, "#F7A8A0") | {
    "Pooling": "#FBD08A",
    "InnerProduct": "#D9B8F0",
}
_LONGEST_LINE = 200  # characters


def get_pooling_types_dict() -> dict[int, str]:
    return {number: name for name, number in PoolingParameter.PoolMethod.items()}


def choose_color_by_layertype(layertype: str) -> str:
    return _COLORS.get(layertype, LAYER_STYLE_DEFAULT["fillcolor"])


def get_edge_label(layer: LayerParameter) -> str:
    """The batch size or the number of outputs, for the edges that leave a layer."""
    if layer.type == "Data":
        return f"Batch {layer.data_param.batch_size}"
    if layer.type not in _LEARNING:
        return '""'
    options = layer.convolution_param if layer.type in _CONVOLUTIONS else layer.inner_product_param
    return str(options.num_output)


def get_layer_lr_mult(layer: LayerParameter) -> tuple[float, float]:
    """The lr_mult of the weights and of the bias."""
    if layer.type not in _LEARNING:
        raise ValueError(f"a {layer.type} layer has no weights and bias")
    weights, bias, *_ = [spec.lr_mult for spec in layer.param] + [1.0, 1.0]
    return weights, bias


def get_layer_label(layer: LayerParameter, rankdir: str, display_lrm: bool = False) -> str:
    """A quoted Graphviz string: one line in an upright drawing, and otherwise several."""
    kind = layer.type
    if kind == "Pooling":
        kind += " " + get_pooling_types_dict()[layer.pooling_param.pool]
    parts = [layer.name, f"({kind})", *_describe_window(layer)]
    if display_lrm and layer.type in _LEARNING and any(multipliers := get_layer_lr_mult(layer)):
        parts.append("lr mult: {:.1f}, {:.1f}".format(*multipliers))
    return _quoted(*parts, separator=" " if rankdir in ("TB", "BT") else r"\n")


def get_pydot_graph(
    caffe_net: NetParameter,
    rankdir: str,
    label_edges: bool = True,
    phase: int | None = None,
    display_lrm: bool = False,
) -> Any:
    """A `pydot.Dot` of the layers of one phase, or of all."""
    pydot = import_extra("pydot", "draw", "drawing a net")
    require(rankdir in DIRECTIONS, f'rankdir must be one of {", ".join(DIRECTIONS)}: "{rankdir}"')
    net = NetParameter.FromString(caffe_net.SerializeToString())
    legacy.upgrade_net(net)
    graph = pydot.Dot(_quoted(net.name or "Net"), graph_type="digraph", rankdir=rankdir)
    latest: dict[str, str] = {}  # for each blob: its node, or that of the last in-place layer

    def node_of(blob: str) -> str:
        if blob not in latest:
            latest[blob] = f"blob{len(latest)}"
            graph.add_node(pydot.Node(latest[blob], label=_quoted(blob), **BLOB_STYLE))
        return latest[blob]

    for index, layer in enumerate(net.layer):
        if phase is not None and not _may_run(layer, phase):
            continue
        node, label = f"layer{index}", get_layer_label(layer, rankdir, display_lrm)
        style = LAYER_STYLE_DEFAULT | {"fillcolor": choose_color_by_layertype(layer.type)}
        in_place = len(layer.top) == 1 and layer.top == layer.bottom
        graph.add_node(pydot.Node(node, label=label, **(NEURON_LAYER_STYLE if in_place else style)))
        for blob in layer.bottom:
            graph.add_edge(pydot.Edge(node_of(blob), node))
        for blob in layer.top:
            if blob in layer.bottom:
                latest[blob] = node
            else:
                size = get_edge_label(layer) if label_edges else '""'
                graph.add_edge(pydot.Edge(node, node_of(blob), label=size))
    return graph


def draw_net(
    caffe_net: NetParameter,
    rankdir: str,
    ext: str = "png",
    phase: int | None = None,
    display_lrm: bool = False,
) -> bytes:
    """The picture in one of Graphviz's formats, or for "raw" the text that Graphviz reads."""
    graph = get_pydot_graph(caffe_net, rankdir, phase=phase, display_lrm=display_lrm)
    source = graph.to_string().encode()
    if ext == "raw":
        return source
    program = shutil.which("dot")
    if program is None:
        raise UserError(
            "drawing a net needs Graphviz's program dot, which is not on the PATH; install "
            "the package graphviz, or write a .raw file and run dot on it elsewhere"
        )
    result = subprocess.run([program, f"-T{ext}"], input=source, capture_output=True)
    reason = " ".join(result.stderr.decode(errors="replace").split())
    require(result.returncode == 0, f'Graphviz cannot draw the net as "{ext}": {reason}')
    return result.stdout


def draw_net_to_file(
    caffe_net: NetParameter,
    filename: str | os.PathLike[str],
    rankdir: str = "LR",
    phase: int | None = None,
    display_lrm: bool = False,
) -> None:
    """The file's extension chooses the format."""
    extension = Path(filename).suffix[1:].lower()
    require(extension, f"{filename}: needs an extension that names a format, such as .png or .svg")
    picture = draw_net(caffe_net, rankdir, extension, phase, display_lrm)
    with replacing(os.fspath(filename)) as partial:
        Path(partial).write_bytes(picture)


def _may_run(layer: LayerParameter, phase: int) -> bool:
    """Whether some level and stages would include the layer in this phase."""
    wanted = [rule for rule in layer.include if not rule.HasField("phase") or rule.phase == phase]
    barred = any(
        [(field.name, value) for field, value in rule.ListFields()] == [("phase", phase)]
        for rule in layer.exclude
    )
    return bool(wanted or not layer.include) and not barred


def _describe_window(layer: LayerParameter) -> Iterator[str]:
    if layer.type not in (*_CONVOLUTIONS, "Pooling"):
        return
    options: Any = layer.pooling_param if layer.type == "Pooling" else layer.convolution_param
    if layer.type == "Pooling" and options.global_pooling:
        yield "global"
        return
    for field, default in (("kernel_size", 1), ("stride", 1), ("pad", 0)):
        per_axis = [f"{field.removesuffix('_size')}_{axis}" for axis in "hw"]
        sizes = getattr(options, field)
        if any(map(options.HasField, per_axis)):
            sizes = [getattr(options, name) for name in per_axis]
        sizes = [sizes] if isinstance(sizes, int) else sizes or [default]
        yield f"{field.replace('_', ' ')}: {'x'.join(map(str, sizes))}"


def _quoted(*parts: str, separator: str = "") -> str:
    """A Graphviz string that shows the parts as they are, whatever they hold."""
    lines = []
    for part in parts:
        text = part if len(part) <= _LONGEST_LINE else part[:_LONGEST_LINE] + "..."
        text = "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
        lines.append(text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;"))
    return f'"{separator.join(lines)}"'
