"""The solver's `batch_size` and `global_batch`: how many records a rank takes in one pass."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from mpicaffe.errors import UserError, require
from mpicaffe.formats.schema import (
    LayerParameter,
    LossParameter,
    NetParameter,
    ReductionParameter,
    SolverParameter,
)
from mpicaffe.layers.needs import Needs
from mpicaffe.log import log
from mpicaffe.net import dialects
from mpicaffe.net.build.graph import active_layers
from mpicaffe.net.build.wiring import DIVISIONS
from mpicaffe.net.node import Node
from mpicaffe.net.places import LayerError

_LARGEST = 2**31 - 1  # iter_size is an int32


@dataclass(frozen=True)
class BatchSplit:
    """total = ranks x size x iter_size"""

    total: int
    ranks: int
    stated: int  # the net's batch_size
    size: int
    parts: int  # so many neighbouring ranks make up one batch, and count its labels together

    def check(self, nodes: Sequence[Node]) -> None:
        """Once the net is built: refuse a smaller batch if that would change the result."""
        whole = (node.layer for node in nodes if _takes_batch_whole(node))
        if self.size != self.stated and (layer := next(whole, None)):
            raise LayerError(
                layer.param,
                "its result may depend on where a batch ends, so batch_size has to stay "
                f"{self.stated}, and {_misfit(self.total, self.ranks, self.stated)}. Or set a "
                "smaller batch_size, which then holds on every rank count",
            )


def set_batch_size(net: NetParameter, size: int) -> None:
    require(size, "the solver's batch_size must be at least 1")
    require(
        batched(active_layers(net)),
        "the solver has a batch_size, but no layer of the training net has one to replace",
    )
    for options in batched(net.layer):
        options.batch_size = size


def split_batch(net: NetParameter, param: SolverParameter, ranks: int) -> BatchSplit | None:
    """Write the split of any `global_batch` into the net's `batch_size` and into `iter_size`."""
    if not param.HasField("global_batch"):
        return None
    total, layers = param.global_batch, active_layers(net)
    require(0 < total <= _LARGEST, f"global_batch must be from 1 to {_LARGEST}")
    sizes = [options.batch_size for options in batched(layers)]
    require(
        sizes and all(sizes),
        "global_batch needs a batch_size in the training net's data layers; a Python layer "
        "chooses its own, so set iter_size instead",
    )
    stated, is_mixed = sizes[0], len(set(sizes)) > 1
    if is_mixed and total % (ranks * stated):
        cause = "the data layers differ in batch_size, so each keeps its own"
        raise UserError(f"{cause}, and {_misfit(total, ranks, stated)}")
    require(total % ranks == 0, _misfit(total, ranks, 1))
    share = total // ranks
    size, parts = _largest_divisor(share, stated), ranks
    if any(map(_may_count_labels, layers)):
        # The ranks must cut up the very batches that one process would count labels in.
        alone = _largest_divisor(total, stated)
        size = math.gcd(alone, share)
        parts = alone // size
    if 2 * size < min(share, stated):
        log.warning(
            "A rank takes its %d records of the global_batch in passes of only %d, which is slow, "
            "and few for a BatchNorm; a multiple of %d would keep the batch_size of %d",
            *(share, size, ranks * stated, stated),
        )
    if param.HasField("iter_size") and param.iter_size != share // size:
        log.warning("iter_size %d is ignored: global_batch decides it", param.iter_size)
    param.iter_size = share // size
    sharers = ranks if net.dialect in DIVISIONS else 1  # that dialect divides it again
    for options in batched(net.layer):
        options.batch_size = (options.batch_size if is_mixed else size) * sharers
    return BatchSplit(total, ranks, stated, size, parts)


def _misfit(total: int, ranks: int, size: int) -> str:
    step = ranks * size
    below = total // step * step
    nearest = f"are {below} and {below + step}" if below else f"is {step}"
    batches = f" in batches of {size}" * (size > 1)
    return (
        f"{ranks} rank(s) cannot share a global_batch of {total} evenly{batches}; "
        f"the nearest that they can {nearest}"
    )


def _largest_divisor(number: int, limit: int) -> int:
    small = [n for n in range(1, math.isqrt(number) + 1) if number % n == 0]
    return max(d for n in small for d in (n, number // n) if d <= limit)


def _may_count_labels(layer: LayerParameter) -> bool:
    """Asked before there is a layer to ask. A needless yes at most makes the batches smaller."""
    is_weighted = bool(layer.softmax_param.class_weight)
    return is_weighted or layer.loss_param.HasField("ignore_label") or bool(dialects.meaning(layer))


def _takes_batch_whole(node: Node) -> bool:
    layer, param = node.layer, node.layer.param
    if not layer.is_built_in or layer.needs_of_ranks() & (
        Needs.WHOLE_BATCH | Needs.EARLIER_BATCHES
    ):
        return True
    losses = [top for top, weight in zip(node.top, node.loss_weights, strict=True) if weight]
    if any(top.shape and not layer.is_loss for top in losses):  # its elements are summed
        return True
    match param.type:
        case "WindowData" | "BatchReindex":
            return True
        case "DummyData":
            return any(filler.type != "constant" for filler in param.dummy_data_param.data_filler)
        case "Reduction":
            options = param.reduction_param
            return options.axis == 0 and options.operation != ReductionParameter.MEAN
        case "Slice":
            return 0 in (param.slice_param.axis, param.slice_param.slice_dim)
    return param.loss_param.normalization == LossParameter.NONE


def batched(layers: Iterable[LayerParameter]) -> list[Any]:
    """Those of the layers' options that have the field batch_size."""
    return [
        options
        for layer in layers
        for field, options in layer.ListFields()
        if field.message_type and "batch_size" in field.message_type.fields_by_name
    ]
