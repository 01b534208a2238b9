"""Creating layers and connecting their blobs. Nothing is filled or allocated yet."""

from collections.abc import Callable, Sequence

from mpicaffe.core.blob import Blob
from mpicaffe.core.context import Context
from mpicaffe.core.cursor import BatchCursor
from mpicaffe.core.fixed import FixedList
from mpicaffe.core.registry import Registry
from mpicaffe.errors import UserError, require, suggestion
from mpicaffe.formats.added_fields import advice
from mpicaffe.formats.schema import TRAIN, LayerParameter, NetParameter, Phase
from mpicaffe.layers.base import MANY, Layer
from mpicaffe.layers.data_base import PrefetchingLayer
from mpicaffe.net import dialects
from mpicaffe.net.build import footprint, graph
from mpicaffe.net.build.backward import mark_backward
from mpicaffe.net.build.fork_options import follow_fork
from mpicaffe.net.build.sources import link_sources
from mpicaffe.net.node import Node
from mpicaffe.net.places import LayerError, in_layer

Report = Callable[[UserError], None]
# By a dialect whose batch sizes are for all ranks: what makes them those of one, given their count.
DIVISIONS: Registry[Callable[[Sequence[LayerParameter], int], None]] = Registry("batch division")


def _stop(error: UserError) -> None:
    raise error


def wire(
    net: NetParameter,
    context: Context,
    cursor: BatchCursor,
    *,
    forward_only: bool = False,
    report: Report = _stop,
    ranks: int = 0,
) -> tuple[list[Node], dict[str, Blob]]:
    """The layers, set up and shaped, and the blobs by name.

    If `report` returns, the faulty layer is left out, with those that depend on it. `ranks`
    are those of a job that is only planned.
    """
    layers = graph.active_layers(net)
    require(layers, f"has no layers in the {Phase.Name(net.state.phase)} phase")
    dialects.settle(net, layers)
    if net.dialect in DIVISIONS and net.state.phase == TRAIN:
        DIVISIONS[net.dialect](layers, ranks or context.ranks)
    faulty = _check_names(layers, report)
    params = graph.with_splits(layers)
    nodes: list[Node] = []
    blobs: dict[str, Blob] = {}
    makers: dict[str, tuple[str, str]] = {}  # by blob: its name before any split, and its layer
    for index, (param, overwritten) in enumerate(
        zip(params, graph.overwritten_tops(params), strict=True)
    ):
        if any(param is layer for layer in faulty) or not blobs.keys() >= set(param.bottom):
            continue
        try:
            with in_layer(param):
                follow_fork(param, params[index + 1 :])
                layer = dialects.layer_class(param)(param, context, cursor, len(nodes))
                layer.top_is_overwritten = overwritten
                layer.bottom_makers = [makers[name] for name in param.bottom]
                nodes.append(_set_up(layer, blobs))
        except UserError as error:
            report(error)
            blobs = {name: blob for name, blob in blobs.items() if name in makers}
            continue
        for name in param.top:
            is_split = param.type == "Split"
            makers.setdefault(name, layer.bottom_makers[0] if is_split else (name, param.name))
    mark_backward(nodes, force=net.force_backward)
    for fault in link_sources(nodes):
        report(fault)
    if forward_only:
        for node in nodes:
            node.layer.needs_backward = False
            node.propagate_down = [False] * len(node.bottom)
    return nodes, blobs


def _check_names(layers: Sequence[LayerParameter], report: Report) -> list[LayerParameter]:
    """Report unknown types, all at once, and unknown bottoms. Returns the layers at fault."""
    known = dialects.layer_types()
    faulty = [layer for layer in layers if layer.type not in known]
    if faulty:
        types = dict.fromkeys(layer.type for layer in faulty)
        names = ", ".join(f'"{name}"{advice(name, known)}' for name in types)
        report(LayerError(faulty[0], f"unknown layer type{'s' * (len(types) > 1)} {names}"))
    tops: set[str] = set()
    for layer in layers:
        for name in layer.bottom:
            if name not in tops:
                cause = f'no earlier layer produces the bottom "{name}"{suggestion(name, tops)}'
                report(LayerError(layer, cause))
        tops.update(layer.top)
    return faulty


def _set_up(layer: Layer, blobs: dict[str, Blob]) -> Node:
    node = _connect(layer, blobs)
    _report_unread_options(layer)
    try:
        layer.setup(node.bottom, node.top)
        footprint.check_blobs(node)
        node.reshape()
    except (MemoryError, OverflowError, ValueError):
        footprint.check_blobs(node)  # NumPy has several ways to refuse an absurd size
        raise
    footprint.check_blobs(node)
    return node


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
    refusal = "a layer cannot change its lists of bottoms and tops; write to a blob's data[...]"
    bottom, top = FixedList(bottom, refusal), FixedList(top, refusal)
    return Node(layer, bottom, top, list(param.loss_weight) or default_weights)


def _check_count(kind: str, count: int, fewest: int, most: float) -> None:
    if not fewest <= count <= most:
        if fewest == most:
            wanted = str(fewest)
        else:
            wanted = f"at least {fewest}" if most == MANY else f"{fewest} to {most}"
        raise UserError(f"takes {wanted} {kind} blob(s), not {count}")


def _report_unread_options(layer: Layer) -> None:
    if not isinstance(layer, PrefetchingLayer):
        layer.report_ignored(layer.param, ["paired"], "it is for data layers that read files")
    if layer.reads is not None:
        given = (field.name for field, _ in layer.param.ListFields())
        unread = [name for name in given if name.endswith("_param") and name not in layer.reads]
        layer.report_ignored(layer.param, unread, f"{layer.param.type} does not use it")
