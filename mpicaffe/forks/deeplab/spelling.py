"""`hole` and `strict_dim`, in the core's words."""

from typing import Any

from mpicaffe.errors import require
from mpicaffe.forks.deeplab import HOLES
from mpicaffe.layers.window_options import per_axis


def respell(layer: Any) -> None:
    convolution = layer.convolution_param
    if any(map(convolution.HasField, HOLES)):
        require(not convolution.dilation, "give hole or dilation, not both")
        convolution.dilation.extend(per_axis(convolution, "hole", 2, default=1, least=1))
        for field in HOLES:
            convolution.ClearField(field)
    if not layer.strict_dim:
        options = convolution if layer.type == "Convolution" else layer.inner_product_param
        while len(layer.param) < 1 + options.bias_term:
            layer.param.add()
        for spec in layer.param:
            spec.share_mode = spec.PERMISSIVE
    layer.ClearField("strict_dim")
