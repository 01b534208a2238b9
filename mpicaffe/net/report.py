"""A net's log lines, in Caffe's wording: its structure, and `debug_info`."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from mpicaffe.core.parameters import ParameterSpace
from mpicaffe.core.storage import Storage
from mpicaffe.log import log
from mpicaffe.net.node import Node


def log_structure(nodes: Sequence[Node], outputs: Iterable[str]) -> None:
    for node in nodes:
        log.info("Setting up %s", node.name)
        for blob, weight in zip(node.top, node.loss_weights, strict=True):
            log.info("Top shape: %s(%d)", "".join(f"{size} " for size in blob.shape), blob.count)
            if weight:
                log.info("    with loss weight %g", weight)
    for name in outputs:
        log.info("This network produces output %s", name)
    log.info("Network initialization done.")


def warn_of_zero_weights(nodes: Sequence[Node]) -> None:
    forgotten = []
    for node in nodes:
        layer = node.layer
        filler = layer.fillers.get(0)
        unfilled = filler is not None and not filler.ListFields() and len(layer.blobs[0].shape) > 1
        if unfilled and layer.param_propagate_down[0] and not layer.parameter(0).any():
            forgotten.append(node.name)
    if forgotten:
        log.warning("No weight_filler, so all weights start at 0: %s", ", ".join(forgotten))


def log_forward(node: Node) -> None:
    line = "    [Forward] Layer %s, %s blob %s data: %g"
    for name, blob in zip(node.layer.param.top or ["(automatic)"], node.top, strict=False):
        log.info(line, node.name, "top", name, _magnitude(blob.values))
    names = dict(enumerate(spec.name for spec in node.layer.param.param))
    for index, blob in enumerate(node.layer.blobs):
        log.info(line, node.name, "param", names.get(index) or index, _magnitude(blob.values))


def log_backward(node: Node) -> None:
    line, layer = "    [Backward] Layer %s, %s blob %s diff: %g", node.layer
    for name, blob, wanted in zip(
        layer.param.bottom, node.bottom, node.propagate_down, strict=True
    ):
        if wanted:
            log.info(line, node.name, "bottom", name, _magnitude(blob.grads))
    for index, blob in enumerate(layer.blobs):
        if layer.param_propagate_down[index]:
            log.info(line, node.name, "param", index, _magnitude(blob.grads))


def log_norms(space: ParameterSpace) -> None:
    values = [parameter.blob.values.read() for parameter in space.parameters]
    gradients = [parameter.blob.grads.read() for parameter in space.parameters]
    log.info(
        "    [Backward] All net params (data, diff): L1 norm = (%g, %g); L2 norm = (%g, %g)",
        *(sum(abs(array).sum() for array in arrays) for arrays in (values, gradients)),
        *(math.sqrt(sum((array**2).sum() for array in arrays)) for arrays in (values, gradients)),
    )


def first_non_finite(nodes: Sequence[Node]) -> int:
    """The index of the first layer with an infinity or a NaN in a top, or the layer count."""
    for index, node in enumerate(nodes):
        remaining = (blob.values for blob in node.top if not blob.values.is_cleared)
        if not all(np.isfinite(values.read()).all() for values in remaining):
            return index
    return len(nodes)


def _magnitude(storage: Storage) -> float:
    return float(np.abs(storage.read()).mean())
