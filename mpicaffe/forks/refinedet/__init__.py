"""RefineDet: sfzhang15/RefineDet."""

from mpicaffe.core.forks import Fork, Meaning, declare

declare(
    Fork(
        __name__,
        "RefineDet",
        base="ssd",
        layers={
            "DetectionEvaluate": Meaning("layers:DetectionEvaluate"),
            "DetectionOutput": Meaning("layers:DetectionOutput", export="export:detection_output"),
            "MultiBoxLoss": Meaning("layers:MultiBoxLoss"),
        },
        recognises=lambda net: any(
            layer.type in ("MultiBoxLoss", "DetectionOutput") and len(layer.bottom) > 4
            for layer in net.layer
        ),
    )
)
