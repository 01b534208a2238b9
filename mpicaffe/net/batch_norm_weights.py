"""Loading the forks' BatchNorm, with its gain and shift, into BatchNorm + Scale, and back."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mpicaffe.core.parameters import ParameterSpace
from mpicaffe.errors import require
from mpicaffe.formats.contents import LayerWeights, Weights
from mpicaffe.layers.batch_norm import STATISTICS, BatchNorm
from mpicaffe.log import log
from mpicaffe.net.node import Node


def regroup(nodes: Sequence[Node], weights: Weights) -> list[LayerWeights]:
    """The file's layers that have blobs, with BatchNorm's grouped as the net has them."""
    saved = [layer for layer in weights.layers if layer.blobs]
    names, saved_names = {node.name for node in nodes}, {layer.name for layer in saved}
    norms = {node.name: node for node in nodes if isinstance(node.layer, BatchNorm)}
    regrouped = []
    for layer, following in zip(saved, [*saved[1:], None], strict=False):
        node = norms.get(layer.name)
        if node is None or sorted(layer.blobs) not in ([0, 1, 2], [0, 1, 2, 3], [0, 1, 2, 3, 4]):
            regrouped.append(layer)
            continue
        options = node.layer.param.batch_norm_param
        blobs = _in_usual_order(
            [layer.blobs[index] for index in sorted(layer.blobs)], options.HasField("scale_bias")
        )
        if len(node.layer.blobs) > STATISTICS:
            if len(blobs) == STATISTICS and following and following.name not in names:
                require(
                    weights.in_order,
                    f'does not say which Scale belongs to "{layer.name}"; load a .caffemodel',
                )
                blobs += _affine(following, blobs[0].size, len(node.layer.blobs))
            if len(blobs) == STATISTICS and not options.scale_bias:
                log.info('The weights have no gain for "%s": it starts at 1', layer.name)
                neutral = np.ones_like(blobs[0]), np.zeros_like(blobs[0])
                blobs += neutral[: len(node.layer.blobs) - STATISTICS]
            blobs = _as_averages(blobs) if options.scale_bias else blobs
        elif len(blobs) > STATISTICS and (scale := _scale_after(node, nodes)):
            if scale.name not in saved_names:
                regrouped.append(LayerWeights(scale.name, dict(enumerate(blobs[STATISTICS:]))))
            blobs = blobs[:STATISTICS]
        regrouped.append(replace(layer, blobs=dict(enumerate(blobs))))
    return regrouped


def with_gains(
    history: list[np.ndarray], nodes: Sequence[Node], space: ParameterSpace, weights: Weights
) -> list[np.ndarray]:
    """The history of a snapshot from the first release, whose Intel BatchNorm had no gain."""
    counts = {layer.name: len(layer.blobs) for layer in weights.layers}
    added = {
        blob
        for node in nodes
        if isinstance(node.layer, BatchNorm) and counts.get(node.name) == STATISTICS
        for blob in node.layer.blobs[STATISTICS:]
    }
    blobs = [parameter.blob for parameter in space.parameters] * len(space.history)
    if len(history) != sum(blob not in added for blob in blobs):
        return history
    saved = iter(history)
    return [np.zeros(blob.shape) if blob in added else next(saved) for blob in blobs]


def _in_usual_order(blobs: list[np.ndarray], is_nvcaffes: bool) -> list[np.ndarray]:
    blobs = [blob.reshape(-1) for blob in blobs]
    if len(blobs) == 5 and blobs[4].size == 1 < blobs[2].size:
        blobs = [*blobs[2:], *blobs[:2]]  # DIGITS' NVCaffe put gain and shift first
    if (is_nvcaffes or len(blobs) > STATISTICS) and not blobs[2].any() and blobs[1].any():
        blobs[2] = np.ones_like(blobs[2])  # old NVCaffe left the weight of its averages at 0
    return blobs


def _as_averages(blobs: list[np.ndarray]) -> list[np.ndarray]:
    means, variances, weight, *affine = blobs
    if weight.size != 1 or not weight.any():
        return blobs
    return [means / weight, variances / weight, np.ones_like(weight), *affine]


def _affine(scale: LayerWeights, channels: int, wanted: int) -> list[np.ndarray]:
    """`wanted` counts the blobs of the BatchNorm that gets these."""
    blobs = [scale.blobs[index].reshape(-1) for index in sorted(scale.blobs)]
    if len(blobs) > 2 or any(blob.size != channels for blob in blobs):
        return []
    return blobs + [np.zeros(channels)] * (wanted - STATISTICS - len(blobs))


def _scale_after(norm: Node, nodes: Sequence[Node]) -> Node | None:
    readers = (node for node in nodes[norm.layer.index + 1 :] if norm.top[0] in node.bottom)
    reader = next(readers, None)
    return reader if reader and reader.layer.param.type == "Scale" else None
