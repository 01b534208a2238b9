"""HED: s9xie/hed. Its Crop is also that of the first FCN models."""

from typing import Any

from mpicaffe.core.forks import Fork, Meaning, Verdict, declare


def _lacks_offsets(layer: Any) -> bool:
    return not layer.HasField("crop_param")


def _weighs(net: Any, saved: Any) -> Verdict | None:
    """The fork has no crop_param, so a net that has one anywhere was written for another Caffe."""
    crops = [layer for layer in net.layer if layer.type == "Crop"]
    is_open = crops and all(map(_lacks_offsets, crops))
    return FORK.load("signs:weigh")(net, saved) if is_open else None


FORK = Fork(
    __name__,
    "HED",
    layers={
        "Crop": Meaning(rewrite="crop:add_offsets", looks_back=True, fits=_lacks_offsets),
        "ImageLabelmapData": Meaning("data:ImageLabelmapData"),
        # The first FCN models have the same form, and Caffe's own loss.
        "SigmoidCrossEntropyLoss": Meaning("loss:BalancedLoss", follows_form=False),
    },
    weighs=_weighs,
)
declare(FORK)
