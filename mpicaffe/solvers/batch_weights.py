"""How much a batch counts in the mean of a layer's results."""

from typing import Any

from mpicaffe.formats.schema import LossParameter, ReductionParameter
from mpicaffe.layers.base import Layer


def weigh(layer: Layer, share: float) -> tuple[float, float]:
    """The factor on the last batch's first top in a sum over batches, and what the batch adds to
    that sum's divisor. `share` is its part of a full batch.
    """
    labels: Any = layer.valid_labels
    if labels is not None:
        labels = float(layer.engine.to_host(labels))
    if layer.batch_cursor.extent is None:
        # Caffe's plain mean, but for batches whose labels are all ignored: they have no result.
        return (share, share) if labels != 0 else (0, 0)
    if _gives_a_sum(layer):
        return 1, share
    weight = labels if labels is not None else getattr(layer, "fixed_divisor", None) or share
    return weight, weight


def _gives_a_sum(layer: Layer) -> bool:
    """Its result is then that of a full batch, as in any other test."""
    reduction, loss = layer.param.reduction_param, layer.param.loss_param
    if layer.param.type == "Reduction":
        return not reduction.axis and reduction.operation != ReductionParameter.MEAN
    return loss.HasField("normalization") and loss.normalization == LossParameter.NONE
