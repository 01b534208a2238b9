"""Moving parameter values between layers and the content of a weights file."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from mpicaffe.core.blob import Blob
from mpicaffe.core.storage import Storage
from mpicaffe.errors import format_shape, located, require
from mpicaffe.formats.contents import LayerWeights, Weights
from mpicaffe.layers.base import Layer
from mpicaffe.log import log
from mpicaffe.net.batch_norm_weights import regroup
from mpicaffe.net.node import Node
from mpicaffe.net.places import describe

T = TypeVar("T")


def match_layers(
    nodes: Sequence[Node], offered: Iterable[tuple[str, T]]
) -> Iterator[tuple[Layer, T]]:
    """Pair layers that have parameters with offers by name, and namesakes in order."""
    queues: dict[str, deque[T]] = defaultdict(deque)
    for name, offer in offered:
        queues[name].append(offer)
    for node in nodes:
        if node.layer.blobs and queues[node.name]:
            yield node.layer, queues[node.name].popleft()


def export_weights(
    name: str, nodes: Sequence[Node], *, diffs: bool = False, copy: bool = False
) -> Weights:
    """On the CPU: views of the current values, unless `copy` is set."""
    exported: dict[Storage, np.ndarray] = {}  # a shared parameter is copied once

    def export(layer: Layer, storage: Storage, shape: tuple[int, ...]) -> np.ndarray:
        if storage not in exported:
            array = layer.engine.to_host(storage.read())
            exported[storage] = array.copy() if copy and not layer.engine.on_device else array
        return exported[storage].reshape(shape)

    layers = []
    for node, borrowed in zip(nodes, _borrowed(nodes), strict=True):
        layer, blobs = node.layer, dict(enumerate(node.layer.blobs))
        layers.append(
            LayerWeights(
                node.name,
                {i: export(layer, blob.values, blob.shape) for i, blob in blobs.items()},
                {i: export(layer, blob.grads, blob.shape) for i, blob in blobs.items() if diffs},
                borrowed,
                layer.param.SerializeToString(),
            )
        )
    return Weights(name, layers)


def import_weights(nodes: Sequence[Node], weights: Weights) -> set[Storage]:
    """Copy the layers that match by name. Returns the parameters that were set."""
    offered = [(saved.name, saved) for saved in regroup(nodes, weights)]
    borrowed = dict(zip((node.layer for node in nodes), _borrowed(nodes), strict=True))
    loaded = set()
    for layer, saved in match_layers(nodes, offered):
        with located(describe(layer.param)):
            indices = set(range(len(layer.blobs)))
            require(
                indices - borrowed[layer] <= saved.blobs.keys() <= indices,
                f"has {len(indices)} parameter blob(s), but the file has {len(saved.blobs)}",
            )
            for index, array in saved.blobs.items():
                assign(layer, index, array)
                loaded.add(layer.blobs[index].values)
    return loaded


def load_weights(nets: Sequence[Sequence[Node]], files: Iterable[tuple[str, Weights]]) -> list[str]:
    """Import files in order, and return the first net's layers that none of them set."""
    names = {node.name for nodes in nets for node in nodes}
    loaded: set[Storage] = set()
    for path, weights in files:
        with located(path):
            found = set().union(*(import_weights(nodes, weights) for nodes in nets))
            saved = [layer.name for layer in weights.layers if layer.blobs]
            require(
                found or not (saved or any(node.layer.blobs for node in nets[0])),
                f"none of its layers ({', '.join(saved[:8])}) has a namesake in the net",
            )
        loaded |= found
        for name in saved:
            if name not in names:
                log.info("Ignoring source layer %s", name)
    return [
        node.name for node in nets[0] if any(blob.values not in loaded for blob in node.layer.blobs)
    ]


def assign(layer: Layer, index: int, array: np.ndarray) -> None:
    blob = layer.blobs[index]
    # Old files pad every shape to four axes with leading ones.
    padded = (1,) * (4 - len(blob.shape)) + blob.shape
    require(
        array.shape in (blob.shape, padded) or (array.size == blob.count and _is_lax(layer, index)),
        f"parameter {index} is {format_shape(blob.shape)}, but the saved one is "
        f"{format_shape(array.shape)}; to train this layer afresh, rename it",
    )
    with layer.engine.filling(blob.values.write()) as values:
        values.reshape(array.shape)[...] = array


def _is_lax(layer: Layer, index: int) -> bool:
    """PERMISSIVE on a parameter that is not shared is how forks ask that only the count agree."""
    specs = layer.param.param[index : index + 1]
    return any(spec.share_mode == spec.PERMISSIVE and not spec.name for spec in specs)


def _borrowed(nodes: Sequence[Node]) -> Iterator[frozenset[int]]:
    """For each layer: the indices of the parameters that an earlier blob owns."""
    owners: dict[Storage, Blob] = {}
    for node in nodes:
        blobs = enumerate(node.layer.blobs)
        yield frozenset(i for i, blob in blobs if owners.setdefault(blob.values, blob) is not blob)
