"""Creating layers and connecting their blobs."""

from mpicaffe.core.blob import Blob
from mpicaffe.core.context import Context
from mpicaffe.core.progress import Progress
from mpicaffe.errors import UserError, located, require
from mpicaffe.formats.schema import LayerParameter
from mpicaffe.layers.base import LAYERS, MANY, Layer
from mpicaffe.net import graph
from mpicaffe.net.node import Node


def build_nodes(
    params: list[LayerParameter], context: Context, progress: Progress
) -> tuple[list[Node], dict[str, Blob]]:
    """The layers, set up and shaped, and the blobs by name."""
    nodes: list[Node] = []
    blobs: dict[str, Blob] = {}
    for param, overwritten in zip(params, graph.overwritten_tops(params), strict=True):
        with located(graph.describe(param)):
            layer = LAYERS[param.type](param, context, progress, len(nodes))
            layer.top_is_overwritten = overwritten
            node = _connect(layer, blobs)
            _report_unread_options(layer)
            layer.setup(node.bottom, node.top)
            node.reshape()
        nodes.append(node)
    return nodes, blobs


def _connect(layer: Layer, blobs: dict[str, Blob]) -> Node:
    param = layer.param
    bottom = [blobs[name] for name in param.bottom]
    for position, name in enumerate(param.top):
        if param.bottom[position : position + 1] == [name]:
            require(layer.works_in_place, f'cannot work in place: give the top "{name}" a new name')
        else:
            require(name not in blobs, f'the top "{name}" is already produced by another layer')
            blobs[name] = Blob(layer.engine)
    top = [blobs[name] for name in param.top]
    if layer.is_loss and not top:
        top.append(Blob(layer.engine))
    _check_count("bottom", len(bottom), *layer.bottoms)
    _check_count("top", len(top), *layer.tops)
    require(
        len(param.propagate_down) in (0, len(bottom)),
        "give propagate_down once for each bottom, or not at all",
    )
    require(
        len(param.loss_weight) in (0, len(top)), "give loss_weight once for each top, or not at all"
    )
    default_weights = [float(layer.is_loss and position == 0) for position in range(len(top))]
    return Node(layer, bottom, top, list(param.loss_weight) or default_weights)


def _check_count(kind: str, count: int, fewest: int, most: float) -> None:
    if not fewest <= count <= most:
        if fewest == most:
            wanted = str(fewest)
        else:
            wanted = f"at least {fewest}" if most == MANY else f"{fewest} to {most}"
        raise UserError(f"takes {wanted} {kind} blob(s), not {count}")


def _report_unread_options(layer: Layer) -> None:
    if layer.reads is not None:
        given = (field.name for field, _ in layer.param.ListFields())
        unread = [name for name in given if name.endswith("_param") and name not in layer.reads]
        layer.report_ignored(layer.param, unread, f"{layer.param.type} does not use it")
