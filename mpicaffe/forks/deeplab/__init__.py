"""DeepLab v1: TheLegendAli/DeepLab-Context. Its Interp is in the core."""

from typing import Any

from mpicaffe.core.forks import Fork, Meaning, declare

HOLES = ("hole", "hole_h", "hole_w")


def _is_spelt_otherwise(layer: Any) -> bool:
    return layer.HasField("strict_dim") or any(map(layer.convolution_param.HasField, HOLES))


_RESPELT = Meaning(rewrite="spelling:respell", fits=_is_spelt_otherwise)

declare(
    Fork(
        __name__,
        "DeepLab",
        layers={
            "Convolution": _RESPELT,
            "ImageSegData": Meaning("data:ImageSegData"),
            "InnerProduct": _RESPELT,
            "MatWrite": Meaning("mat_write:MatWrite"),
            "Padding": Meaning("padding:Padding", export="export:padding"),
            "SegAccuracy": Meaning("scores:SegAccuracy"),
            "SoftmaxWithLoss": Meaning(
                "scores:SoftmaxWithLoss", fits=lambda layer: layer.HasField("softmaxloss_param")
            ),
        },
    )
)
