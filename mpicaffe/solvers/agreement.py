"""Checks that the ranks are running one and the same job."""

from collections.abc import Mapping, Sequence

import numpy as np
from google.protobuf import text_format

from mpicaffe.core.communicator import Communicator
from mpicaffe.errors import UserError, format_shape
from mpicaffe.formats.schema import SolverParameter
from mpicaffe.net import Net
from mpicaffe.net.node import Node
from mpicaffe.net.places import describe

# These may differ: paths, nets (which are compared as built), and what only rank 0 reads.
_OWN_FIELDS = (
    *("net", "train_net", "test_net", "net_param", "train_net_param", "test_net_param"),
    *("snapshot_prefix", "weights", "random_seed", "device_id", "device_ids"),
)
_LONGEST_VALUE = 60  # characters


def require_same(communicator: Communicator, facts: Mapping[str, object]) -> None:
    """Name the first rank that differs from rank 0, and its first fact that does."""
    if communicator.ranks == 1:
        return
    expected = communicator.broadcast(facts)
    differing = (name for name in (*expected, *facts) if facts.get(name) != expected.get(name))
    name = next(differing, None)
    differences = communicator.all_gather(None if name is None else (name, facts.get(name)))
    places = communicator.places
    for place, difference in zip(places, differences, strict=True):
        if difference:
            name, value = difference
            theirs, ours = from_first_difference(value, expected.get(name))
            raise UserError(
                f"the ranks differ in {name}: {theirs} on {place}, but {ours} on {places[0]}"
            )


def require_same_model(param: SolverParameter, nets: Sequence[Net]) -> None:
    communicator = nets[0].context.communicator
    if communicator.ranks == 1:
        return
    facts: dict[str, object] = {
        f"the solver's {field.name}": str(value)
        for field, value in param.ListFields()
        if field.name not in _OWN_FIELDS
    }
    facts["reduce_buckets"] = nets[0].param.reduce_buckets
    for number, net in enumerate(nets):
        title = f"test net #{number - 1}" if number else "the training net"
        for index, node in enumerate(net.nodes):
            facts[f"layer #{index} of {title}"] = _describe(node)
        for name, layer in net.data_layers.items():
            facts[f'the batch_size of "{name}" in {title}'] = layer.batch_size
            facts[f'the number of records of "{name}" in {title}'] = len(layer.source)
    require_same(communicator, facts)


def require_same_weights(net: Net, iteration: int) -> None:
    """One pass at the speed of memory: each layer's weights are summed as integers."""
    communicator = net.context.communicator
    if communicator.ranks == 1:
        return
    words = net.space.values.view(np.uint64)
    per_word = words.itemsize // net.space.values.itemsize
    sums = {
        f"the weights of {describe(net.nodes[layer].layer.param)}, #{layer}": (
            f"checksum {int(words[span.start // per_word : span.stop // per_word].sum()):x}"
        )
        for layer, span in net.space.spans.items()
    }
    try:
        require_same(communicator, sums)
    except UserError as error:
        raise UserError(
            f"no snapshot is written at iteration {iteration}, because {error}; the cause may be "
            "faulty memory, or a layer or solver that changes weights on its own rank"
        ) from None


def _describe(node: Node) -> str:
    param = node.layer.param
    shapes = " ".join(format_shape(blob.shape) for blob in node.layer.blobs)
    if not node.bottom:  # its paths may be the host's own
        return f"{describe(param)} {shapes} {' '.join(str(param.transform_param).split())}"
    return f"{text_format.MessageToString(param, as_one_line=True)} {shapes}"


def from_first_difference(*values: object) -> list[str]:
    """Both values as text. Long ones are cut down to where they first differ."""
    first, second = texts = ["nothing" if v in (None, "") else str(v).strip() for v in values]
    if max(map(len, texts)) <= _LONGEST_VALUE:
        return texts
    pairs = enumerate(zip(first, second, strict=False))
    at = next((i for i, (a, b) in pairs if a != b), min(map(len, texts)))
    start = max(0, at - _LONGEST_VALUE // 2)
    return [f"... {text[start : start + _LONGEST_VALUE]} ..." for text in texts]
