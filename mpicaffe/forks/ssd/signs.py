"""Telling SSD's variants apart by how many boxes their nets predict. No field says it."""

from collections.abc import Iterator
from typing import Any

from mpicaffe.forks.ssd.prior_box import PriorBox

_HEADS = {"MultiBoxLoss": "multibox_loss_param", "DetectionOutput": "detection_output_param"}


def predicts_for(net: Any, variant: type[PriorBox]) -> bool:
    """Whether the net's convolutions fit the variant's priors, and not SSD's own."""
    branches = list(_branches(net))

    def fits(kind: type[PriorBox]) -> bool:
        return all(boxes == len(kind.cell_priors(options)) for boxes, options in branches)

    return fits(variant) and not fits(PriorBox)


def _branches(net: Any) -> Iterator[tuple[float, Any]]:
    """For each feature map, the boxes that are predicted in a cell, and its prior_box_param."""
    makers = {top: layer for layer in net.layer for top in layer.top if top not in layer.bottom}

    def sources(blob: str, depth: int = 8) -> list[Any]:
        layer = makers.get(blob)
        if layer and depth and layer.type in ("Concat", "Flatten", "Permute"):
            return [source for name in layer.bottom for source in sources(name, depth - 1)]
        return [layer]

    for head in net.layer:
        if head.type in _HEADS and len(head.bottom) >= 3:
            options = getattr(head, _HEADS[head.type])
            numbers = 4 * (1 if options.share_location else max(1, options.num_classes))
            pairs = zip(sources(head.bottom[0]), sources(head.bottom[2]), strict=False)
            for codes, priors in pairs:
                if codes and priors and (codes.type, priors.type) == ("Convolution", "PriorBox"):
                    yield codes.convolution_param.num_output / numbers, priors.prior_box_param
