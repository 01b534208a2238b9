"""Which layers, bottoms and parameters need a gradient, and how much work that is."""

from collections.abc import Sequence
from itertools import compress

from mpicaffe.core.blob import Blob
from mpicaffe.net.node import Node

_FLOPS_PER_VALUE = 40  # about what a core computes while a value goes to memory and back


def mark_backward(nodes: Sequence[Node], *, force: bool) -> None:
    _mark_downstream_of_parameters(nodes)
    _unmark_without_loss(nodes)
    if force:
        for node in nodes:
            layer = node.layer
            layer.needs_backward = True
            layer.param_propagate_down = [
                not layer.is_statistic(index) for index in range(len(layer.blobs))
            ]
            node.propagate_down = [
                wanted or layer.allows_forced_backward(index)
                for index, wanted in enumerate(node.propagate_down)
            ]


def backward_work(nodes: Sequence[Node]) -> dict[int, int]:
    """For each layer's index: the estimated FLOPs of backward, from the last layer down to it."""
    done, work = 0, {}
    for node in reversed(nodes):
        if node.layer.needs_backward:
            values = sum(blob.count for blob in (*node.top, *node.layer.blobs))
            done += node.backward_flops + _FLOPS_PER_VALUE * values
        work[node.layer.index] = done
    return work


def _mark_downstream_of_parameters(nodes: Sequence[Node]) -> None:
    learned: set[Blob] = set()
    for node in nodes:
        layer, specs = node.layer, node.layer.param.param
        layer.param_propagate_down = [
            index >= len(specs) or specs[index].lr_mult != 0 for index in range(len(layer.blobs))
        ]
        inherited = [blob in learned for blob in node.bottom]
        node.propagate_down = list(layer.param.propagate_down) or inherited
        layer.needs_backward = any(inherited) or any(layer.param_propagate_down)
        if layer.keeps_bottoms_apart and not any(layer.param_propagate_down):
            learned.update(compress(node.top, inherited))
        elif layer.needs_backward:
            learned.update(node.top)


def _unmark_without_loss(nodes: Sequence[Node]) -> None:
    """A layer takes part only if one of its tops is a loss or is sent a gradient."""
    has_gradient: set[Blob] = set()
    for node in reversed(nodes):
        reached = any(node.loss_weights) or not has_gradient.isdisjoint(node.top)
        has_gradient.difference_update(node.top)
        node.layer.needs_backward &= reached
        if not node.layer.needs_backward:
            node.propagate_down = [False] * len(node.bottom)
        pairs = zip(node.bottom, node.propagate_down, strict=True)
        has_gradient.update(blob for blob, wanted in pairs if wanted)
