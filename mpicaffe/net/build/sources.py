"""What a net's data layers must know of the net, and of each other."""

from collections.abc import Iterator, Sequence

from mpicaffe.layers.base import Layer
from mpicaffe.layers.data_base import DataLayer, PrefetchingLayer
from mpicaffe.net.build import data_flow
from mpicaffe.net.node import Node
from mpicaffe.net.places import LayerError, describe, in_layer


def link_sources(nodes: Sequence[Node]) -> Iterator[LayerError]:
    """Keep data layers whose records belong together in step. Yields an error where it cannot."""
    if not any(isinstance(node.layer, DataLayer) for node in nodes):
        return
    flow = data_flow.trace(nodes)
    for top in flow.computed_on:
        top.layer.finite_tops |= {top.position}
    for node in nodes:
        if isinstance(node.layer, DataLayer):
            for position, name in enumerate(node.layer.param.top):
                node.layer.expect_readers(position, list(_readers(nodes, (name, node.name))))
    for top, node in flow.scored.items():
        with in_layer(top.layer.param):
            if top.layer.lacks_labels(top.position):
                cause = f"{top.layer.source_name} has no labels, but {_name(node)} needs them"
                yield LayerError(top.layer.param, cause)
    for pair in sorted(flow.met, key=lambda pair: (pair[0].index, pair[1].index)):
        first, second = pair
        if not (isinstance(first, PrefetchingLayer) and isinstance(second, PrefetchingLayer)):
            continue
        if not (first.param.paired and second.param.paired):
            continue
        is_overlaid = pair in flow.overlaid
        is_paired = pair in flow.paired and not flow.self_labelled.issuperset(pair)
        if is_paired and (fault := _misfit(first, second, is_overlaid)):
            yield LayerError(
                second.param,
                f'its records are paired with those of layer "{first.param.name}" in '
                f"{_name(flow.paired[pair])}, but {fault}; if that is meant, "
                "give one of the layers `paired: false`",
            )
        # One source that is read twice, and never overlaid, is there to give two views.
        is_one_view = is_overlaid or first.source_name != second.source_name
        draw = is_one_view and first.is_random and second.is_random
        if draw and _length(first) == _length(second):
            second.draw_with(first)
            if is_paired and is_overlaid:
                second.overlays = [*second.overlays, first]


def _readers(nodes: Sequence[Node], maker: tuple[str, str]) -> Iterator[Layer]:
    """The layers that get a top as it was made. `maker` has its name and its layer's."""
    for node in nodes:
        for blob, made_by in zip(node.bottom, node.layer.bottom_makers, strict=True):
            if made_by == maker:
                yield node.layer
                if blob in node.top:
                    return


def _misfit(first: PrefetchingLayer, second: PrefetchingLayer, is_overlaid: bool) -> str:
    """Why the two would not give parts of the same samples, or nothing."""
    lengths = _length(first), _length(second)
    if lengths[0] != lengths[1]:
        shorter = min(first, second, key=_length)
        if shorter.batch_size % _length(shorter) == 0:
            return ""  # it gives one constant batch, such as class weights
    counts = f"{second.source_name} has {lengths[1]} records and {first.source_name} {lengths[0]}"
    if lengths[0] * second.batch_size != lengths[1] * first.batch_size:
        if first.batch_size == second.batch_size:
            return counts
        return f"{counts}, in batches of {second.batch_size} and {first.batch_size}"
    if first.shuffles != second.shuffles:
        return "only one of the two has shuffle"
    if first.rand_skip != second.rand_skip:
        return "they differ in rand_skip"
    draws = is_overlaid and (first.is_random or second.is_random)
    if lengths[0] != lengths[1] and (first.shuffles or first.rand_skip or draws):
        return f"{counts}, which cannot be shuffled, skipped or cropped alike"
    for change in sorted(first.geometry.keys() | second.geometry.keys()) if is_overlaid else ():
        mine, theirs = (layer.geometry.get(change, "none") for layer in (second, first))
        if mine != theirs:
            return f"their pixels would not line up: {change} is {mine} here, and {theirs} there"
    return ""


def _length(layer: DataLayer) -> int:
    with in_layer(layer.param):
        return len(layer.source)


def _name(node: Node) -> str:
    return describe(node.layer.param)
