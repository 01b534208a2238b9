"""SmoothL1Loss: Fast R-CNN's, but with the usual default loss weight."""

from typing import Any

from mpicaffe.forks.rcnn import smooth_l1


class SmoothL1Loss(smooth_l1.SmoothL1Loss):
    bottoms = (2, 3)

    def __init__(self, param: Any, *place_in_net: Any) -> None:
        if not param.loss_weight:
            param.loss_weight.extend([1] * max(1, len(param.top)))
        super().__init__(param, *place_in_net)
