"""HED: s9xie/hed. Its Crop is also that of the first FCN models."""

from typing import Any

from mpicaffe.core.forks import Fork, Meaning, declare


def _lacks_offsets(layer: Any) -> bool:
    return not layer.HasField("crop_param")


def _pads_for_bare_crops(net: Any) -> bool:
    """A deploy net has no other sign. Its first convolution pads beyond its own reach, which
    serves only to leave a margin to crop; and a crop at 0 would keep that margin. The fork has
    no crop_param, so a net that has one anywhere was written for another Caffe.
    """
    crops = [layer for layer in net.layer if layer.type == "Crop"]
    if not crops or not all(map(_lacks_offsets, crops)):
        return False
    windows = (layer.convolution_param for layer in net.layer if layer.type == "Convolution")
    first = next(windows, None)
    if first is None:
        return False
    reach = max([*first.kernel_size, first.kernel_h, first.kernel_w]) * max([*first.dilation, 1])
    return max([*first.pad, first.pad_h, first.pad_w]) > reach


declare(
    Fork(
        __name__,
        "HED",
        layers={
            "Crop": Meaning(rewrite="crop:add_offsets", looks_back=True, fits=_lacks_offsets),
            "ImageLabelmapData": Meaning("data:ImageLabelmapData"),
            # The first FCN models have the same form, and Caffe's own loss.
            "SigmoidCrossEntropyLoss": Meaning("loss:BalancedLoss", follows_form=False),
        },
        recognises=_pads_for_bare_crops,
    )
)
