"""FaceBoxes: sfzhang15/FaceBoxes."""

from mpicaffe.core.forks import Fork, Meaning, declare

FORK: Fork = Fork(
    __name__,
    "FaceBoxes",
    base="ssd",
    layers={
        "AnnotatedData": Meaning("data:AnnotatedData"),
        "PriorBox": Meaning("layers:PriorBox", export="mpicaffe.forks.ssd.export:prior_box"),
    },
    recognises=lambda net: (
        any(layer.type == "PriorBox" for layer in net.layer) and FORK.load("layers:recognises")(net)
    ),
)
declare(FORK)
