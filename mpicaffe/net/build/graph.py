"""Which layers a net has in a given state, and where blobs with several readers are split."""

from collections import Counter
from collections.abc import Iterable, Sequence

from mpicaffe.errors import UserError
from mpicaffe.formats.schema import LayerParameter, NetParameter, NetState, NetStateRule
from mpicaffe.net.places import describe

Origin = tuple[int, int]  # a layer's index, and the index of one of its tops


def active_layers(net: NetParameter) -> list[LayerParameter]:
    """Copies of the layers that the net's state includes."""
    layers = []
    for layer in net.layer:
        if layer.include and layer.exclude:
            raise UserError(f"{describe(layer)}: give include rules or exclude rules, not both")
        wanted = not layer.include or _meets_any(net.state, layer.include)
        if wanted and not _meets_any(net.state, layer.exclude):
            layers.append(LayerParameter(phase=net.state.phase))
            layers[-1].MergeFrom(layer)
            if net.engine and not layer.engine:
                layers[-1].engine = net.engine
            if layer.type == "BatchNorm" and net.HasField("bn_stats_batch_size"):
                layers[-1].batch_norm_param.stats_batch_size = net.bn_stats_batch_size
    return layers


def _meets_any(state: NetState, rules: Iterable[NetStateRule]) -> bool:
    stages = set(state.stage)
    return any(
        (not rule.HasField("phase") or rule.phase == state.phase)
        and (not rule.HasField("min_level") or state.level >= rule.min_level)
        and (not rule.HasField("max_level") or state.level <= rule.max_level)
        and stages.issuperset(rule.stage)
        and stages.isdisjoint(rule.not_stage)
        for rule in rules
    )


def with_splits(layers: Sequence[LayerParameter]) -> list[LayerParameter]:
    """Rewire the layers so that every top has one reader, using Caffe's names for the splits."""
    origins = _bottom_origins(layers)
    readers = Counter(origin for bottoms in origins for origin in bottoms)
    unclaimed: dict[Origin, list[str]] = {}
    result = []
    for index, layer in enumerate(layers):
        for position, origin in enumerate(origins[index]):
            if origin in unclaimed:
                layer.bottom[position] = unclaimed[origin].pop(0)
        result.append(layer)
        for position, top in enumerate(layer.top):
            weight = layer.loss_weight[position] if position < len(layer.loss_weight) else 0
            count = readers[index, position] + bool(weight)  # the loss is one more reader
            if count > 1:
                name = f"{top}_{layer.name}_{position}_split"
                split = LayerParameter(name=name, type="Split", bottom=[top], phase=layer.phase)
                split.top.extend(f"{name}_{branch}" for branch in range(count))
                if weight:
                    split.loss_weight.extend([weight] + [0] * (count - 1))
                    layer.loss_weight[position] = 0
                unclaimed[index, position] = split.top[bool(weight) :]
                result.append(split)
    return result


def _bottom_origins(layers: Sequence[LayerParameter]) -> list[list[Origin]]:
    latest: dict[str, Origin] = {}
    origins = []
    for index, layer in enumerate(layers):
        origins.append([latest.get(name, (-1, -1)) for name in layer.bottom])
        latest |= {name: (index, position) for position, name in enumerate(layer.top)}
    return origins


def overwritten_tops(layers: Sequence[LayerParameter]) -> list[list[bool]]:
    """For each top of each layer: whether a later layer writes the same blob."""
    last_writer = {name: index for index, layer in enumerate(layers) for name in layer.top}
    return [[last_writer[name] > index for name in layer.top] for index, layer in enumerate(layers)]
