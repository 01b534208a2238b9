"""TextBoxes: MhLiao/TextBoxes."""

from mpicaffe.core.forks import Fork, Meaning, declare

FORK: Fork = Fork(
    __name__,
    "TextBoxes",
    base="ssd",
    layers={
        "AnnotatedData": Meaning("data:AnnotatedData"),
        "DetectionOutput": Meaning(
            "layers:DetectionOutput", export="mpicaffe.forks.ssd.export:detection_output"
        ),
        "MultiBoxLoss": Meaning("layers:MultiBoxLoss"),
        "PriorBox": Meaning("layers:PriorBox", export="mpicaffe.forks.ssd.export:prior_box"),
    },
    recognises=lambda net: (
        any(layer.type == "PriorBox" for layer in net.layer) and FORK.load("layers:recognises")(net)
    ),
)
declare(FORK)
