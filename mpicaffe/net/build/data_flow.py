"""Following the data layers' records through a net, to learn what each top is used for and which
sources meet. Rows are followed one by one, so data sets that only share a batch do not meet.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import NamedTuple

from mpicaffe.core.blob import Blob
from mpicaffe.layers.data_base import DataLayer
from mpicaffe.net.node import Node

_READS_SHAPE_OF_SECOND = ("Crop", "Interp")
_TAKES_BOTTOMS_APART = ("Convolution", "Deconvolution")
_MAY_REMOVE_NAN = ("Filter", "Threshold", "Clip")


class Top(NamedTuple):
    layer: DataLayer
    position: int
    axes: int


Pair = tuple[DataLayer, DataLayer]  # in the net's order


@dataclass(frozen=True)
class _Flow:
    """What a blob is made from."""

    rows: tuple[frozenset[Top], ...] = (frozenset(),)  # the tops in each equal part of its batch
    maps: frozenset[Top] = frozenset()  # the images whose rows and columns it still has
    unscreened: frozenset[Top] = frozenset()  # the tops whose NaN it would have
    is_raw: bool = True  # it has passed no layer with parameters
    is_learned: bool = False  # it has passed one that learns

    def resampled(self, count: int) -> list[frozenset[Top]]:
        return [self.rows[row * len(self.rows) // count] for row in range(count)]


@dataclass
class DataFlow:
    computed_on: set[Top] = field(default_factory=set)  # a NaN in these spoils the results
    scored: dict[Top, Node] = field(default_factory=dict)  # targets, with a layer that scores by it
    met: set[Pair] = field(default_factory=set)  # a record of each goes into one result
    paired: dict[Pair, Node] = field(default_factory=dict)  # met, as input and target, at that node
    overlaid: set[Pair] = field(default_factory=set)  # they meet pixel by pixel
    self_labelled: set[DataLayer] = field(default_factory=set)  # sources with their own targets


def trace(nodes: Sequence[Node]) -> DataFlow:
    found = DataFlow()
    flows: dict[Blob, _Flow] = defaultdict(_Flow)
    for node in nodes:
        layer, kind = node.layer, node.layer.param.type
        if isinstance(layer, DataLayer):
            for position, blob in enumerate(node.top):
                tops = frozenset([Top(layer, position, len(blob.shape))])
                flows[blob] = _Flow((tops,), tops if _is_map(blob, 3) else frozenset(), tops)
        elif node.bottom and kind != "Silence":
            bottoms = node.bottom[:1] if kind in _READS_SHAPE_OF_SECOND else node.bottom
            inputs = [flows[blob] for blob in bottoms]
            if layer.keeps_bottoms_apart and not layer.blobs:
                flows.update(zip(node.top, inputs, strict=True))
                continue
            if kind == "Concat" and _changes_batch(node):
                rows = (row for blob in bottoms for row in flows[blob].resampled(blob.shape[0]))
                flows[node.top[0]] = replace(_merged(inputs), rows=tuple(rows))
                continue
            if kind not in _TAKES_BOTTOMS_APART:
                _note_meeting(node, inputs, found)
            if layer.is_built_in and (layer.blobs or _scores(node) or not _merged(inputs).is_raw):
                found.computed_on.update(*(flow.unscreened for flow in inputs))
            flows.update(zip(node.top, _outputs(node, inputs), strict=True))
    return found


def _outputs(node: Node, inputs: list[_Flow]) -> list[_Flow]:
    layer, kind, count = node.layer, node.layer.param.type, len(node.top)
    if kind == "Slice" and _changes_batch(node):
        rows = iter(inputs[0].resampled(node.bottom[0].shape[0]))
        parts = (tuple(next(rows) for _ in range(blob.shape[0])) for blob in node.top)
        return [replace(inputs[0], rows=part or _Flow.rows) for part in parts]
    is_apart = kind in _TAKES_BOTTOMS_APART or not layer.is_built_in
    if kind == "Filter" or (is_apart and len(inputs) == count):
        outputs = inputs[:count]
    else:
        merged = _merged(inputs)
        if not layer.is_built_in and len({_sources(*flow.rows) for flow in inputs}) > 1:
            merged = replace(merged, rows=_Flow.rows)  # there is no telling how it mixes them
        outputs = [merged] * count
    screens = kind in _MAY_REMOVE_NAN or not layer.is_built_in
    return [
        _Flow(
            flow.rows if blob.shape and not _scores(node) else _Flow.rows,
            flow.maps if _is_map(blob, 4) or (flow.is_raw and not layer.blobs) else frozenset(),
            frozenset() if screens else flow.unscreened,
            flow.is_raw and not layer.blobs,
            flow.is_learned or any(layer.param_propagate_down),
        )
        for blob, flow in zip(node.top, outputs, strict=True)
    ]


def _merged(flows: Sequence[_Flow]) -> _Flow:
    if len(flows) == 1:
        return flows[0]
    count = max(len(flow.rows) for flow in flows)
    rows = zip(*(flow.resampled(count) for flow in flows), strict=True)
    return _Flow(
        tuple(_union(row) for row in rows),
        _union(flow.maps for flow in flows),
        _union(flow.unscreened for flow in flows),
        all(flow.is_raw for flow in flows),
        any(flow.is_learned for flow in flows),
    )


def _note_meeting(node: Node, inputs: list[_Flow], found: DataFlow) -> None:
    if len(inputs) == 1 and not _scores(node):
        return
    merged, targets = _merged(inputs), _targets(node, inputs)
    if _scores(node):
        for flow in inputs:
            found.scored |= dict.fromkeys(_union(flow.rows) if flow.is_raw else (), node)
    # A target that is an image depends on the crop, even if an inner product predicts it.
    images = {top for flow in targets for top in flow.maps if top.axes > 3 and _scores(node)}
    count = len(merged.rows)
    parts = zip(merged.rows, *(flow.resampled(count) for flow in targets), strict=True)
    for row, *target_rows in set(parts):
        found.met.update(_pairs(row))
        found.overlaid.update(_pairs(row if row & images else row & merged.maps))
        if wanted := _union(target_rows):
            found.paired = dict.fromkeys(_pairs(row), node) | found.paired
            found.self_labelled |= _sources(wanted) & _sources(row - wanted)


def _targets(node: Node, inputs: list[_Flow]) -> list[_Flow]:
    """The bottoms that serve as targets, such as labels, for the others."""
    if node.layer.is_built_in:
        fixed = [flow for flow in inputs if not flow.is_learned]
        if _scores(node):
            return fixed or inputs[1:]  # it compares two learned features row by row too
        return fixed if len(fixed) < len(inputs) else []
    # With features of two sources, a user's layer may well compare them as sets, as MMD does.
    raw = [flow for flow in inputs if flow.is_raw]
    origins = {_sources(*flow.rows) for flow in inputs if not flow.is_raw}
    return raw if len(origins) == 1 or (not origins and _scores(node)) else []


def _scores(node: Node) -> bool:
    is_split = node.layer.param.type == "Split"  # whose other tops go on
    is_weighted = any(node.loss_weights) and not is_split
    return node.layer.is_loss or is_weighted or node.layer.param.type == "Accuracy"


def _changes_batch(node: Node) -> bool:
    return node.top[0].shape[:1] != node.bottom[0].shape[:1]


def _is_map(blob: Blob, axes: int) -> bool:
    return len(blob.shape) >= axes and min(blob.shape[-2:]) > 1


def _union(sets: Iterable[frozenset[Top]]) -> frozenset[Top]:
    return frozenset().union(*sets)


def _sources(*rows: frozenset[Top]) -> frozenset[DataLayer]:
    return frozenset(top.layer for top in _union(rows))


def _pairs(row: frozenset[Top]) -> Iterable[Pair]:
    return combinations(sorted(_sources(row), key=lambda layer: layer.index), 2)
