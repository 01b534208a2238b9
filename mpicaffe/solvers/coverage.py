"""Which of its records a test reads. An exact test reads each of them once."""

import math
from collections.abc import Iterator
from fractions import Fraction

from mpicaffe.formats.schema import SolverParameter
from mpicaffe.layers.data_base import DataLayer, PrefetchingLayer
from mpicaffe.layers.window_data import WindowData
from mpicaffe.log import log
from mpicaffe.net import Net
from mpicaffe.net.places import in_layer, in_net

DEFAULT_BATCHES = 50  # Caffe's, for a net whose data have no end


def batches_per_test(param: SolverParameter) -> list[int]:
    """`test_iter`, which a solver with `exact_test` may leave out."""
    if param.test_iter or not param.exact_test:
        return list(param.test_iter)
    has_both = param.HasField("net") or param.HasField("net_param")  # phases in one net
    nets = max(has_both, len(param.test_net) + len(param.test_net_param), len(param.test_state))
    return [DEFAULT_BATCHES] * nets


def make_exact(net: Net) -> bool:
    """Before the first test. False if the net's records cannot be counted: it keeps its batches."""
    extents = _extents(net)
    own = next((source.node.name for source in net.sharding.dealer.sources), None)
    if own is not None or not extents:
        why = "the net has no finite source" if own is None else f'"{own}" draws its own data'
        log.warning("The test is not exact, and runs %d batches: %s", net.cursor.round_size, why)
        return False
    longest = max(extents, key=extents.__getitem__)
    shortest = min(extents, key=extents.__getitem__)
    net.cursor.resize(math.ceil(extents[longest]))
    if extents[shortest] == extents[longest]:
        net.cursor.extent = extents[longest]
        for layer in extents:
            layer.reads_once = True
            if layer.rand_skip:
                log.warning('Layer "%s": rand_skip is ignored in an exact test', layer.param.name)
                layer.rand_skip = 0
    else:
        log.warning(
            'The test is not exact: "%s" has %.6g batches, and "%s" %.6g',
            *(shortest.param.name, extents[shortest], longest.param.name, extents[longest]),
        )
    for source in net.data_layers.values():
        source.seek(0)
    return True


def describe_coverage(net: Net) -> Iterator[str]:
    """A line for each finite source."""
    layers = _extents(net)
    if not layers:
        yield f"The test read {net.cursor.round_size} batches of data that have no known end"
    for layer in layers:
        records, seen = len(layer.source), net.cursor.round_size * layer.batch_size
        whole = f'the {records} records of "{layer.param.name}"'
        if layer.reads_once or seen == records:
            yield f"The test read each of {whole} once"
        elif seen < records:
            yield f"The test read {seen} of {whole} ({1000 * seen // records / 10:g}%)"
        else:
            uneven = ", some more often than others" if seen % records else ""
            yield f"The test read {whole} {seen / records:.4g} times{uneven}"


def _extents(net: Net) -> dict[PrefetchingLayer, Fraction]:
    """The batches in each finite source. One that gives the same batch again and again, such as
    class weights, counts only if there is no other.
    """
    layers = [
        layer
        for layer in net.data_layers.values()
        if isinstance(layer, PrefetchingLayer) and not isinstance(layer, WindowData)
    ]
    lengths = {layer: _length(net, layer) for layer in layers}
    varying = [layer for layer in layers if layer.batch_size % lengths[layer]]
    longest = [layer for layer in layers if lengths[layer] == max(lengths.values())]
    extents = {layer: Fraction(lengths[layer], layer.batch_size) for layer in layers}
    leading = {extents[layer] for layer in varying or longest}
    return {layer: extent for layer, extent in extents.items() if extent in leading}


def _length(net: Net, layer: DataLayer) -> int:
    with in_net(net.param, net.origin), in_layer(layer.param):
        return len(layer.source)
