"""Fast and Faster R-CNN: rbgirshick/caffe-fast-rcnn."""

from typing import Any

from mpicaffe.core.forks import Fork, Meaning, declare

_PACKAGES = ("roi_data_layer", "rpn")  # of their Python layers


def _has_their_python_layers(net: Any) -> bool:
    """A net that only proposes regions has no other sign."""
    modules = (layer.python_param.module for layer in net.layer if layer.type == "Python")
    return any(module.partition(".")[0] in _PACKAGES for module in modules)


declare(
    Fork(
        __name__,
        "R-CNN",
        layers={
            "ROIPooling": Meaning("roi_pooling:ROIPooling", export="export:roi_pooling"),
            "SmoothL1Loss": Meaning("smooth_l1:SmoothL1Loss"),
            "Python": Meaning("python:Python"),
            "Dropout": Meaning(
                "dropout:Dropout",
                export="export:dropout",
                fits=lambda layer: layer.dropout_param.HasField("scale_train"),
            ),
        },
        recognises=_has_their_python_layers,
    )
)
