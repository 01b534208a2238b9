"""ReLU6: a ReLU that stops at 6."""

from typing import Any

from mpicaffe.errors import require
from mpicaffe.layers.base import Saves
from mpicaffe.layers.neurons import Activation


class ReLU6(Activation):
    reads = ("relu6_param",)
    function = "relu6"
    is_capturable = True
    slope_from = "output"
    saves = Saves(tops=1)
    param: Any

    def constants(self) -> tuple[float, ...]:
        leak = self.param.relu6_param.negative_slope
        require(0 <= leak <= 1, f"negative_slope must be from 0 to 1, not {leak:g}")
        return (leak,)
