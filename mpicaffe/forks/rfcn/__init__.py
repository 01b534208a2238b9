"""R-FCN: Microsoft/caffe, as YuwenXiong/py-R-FCN uses it."""

from mpicaffe.core.forks import Fork, Meaning, declare

declare(
    Fork(
        __name__,
        "R-FCN",
        base="rcnn",
        layers={
            "PSROIPooling": Meaning("psroi_pooling:PSROIPooling", export="export:psroi_pooling"),
            "BoxAnnotatorOHEM": Meaning("ohem:BoxAnnotatorOHEM"),
            "SmoothL1LossOHEM": Meaning("ohem:SmoothL1LossOHEM"),
            "SoftmaxWithLossOHEM": Meaning("ohem:SoftmaxWithLossOHEM"),
        },
    )
)
