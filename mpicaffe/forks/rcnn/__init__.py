"""Fast and Faster R-CNN: rbgirshick/caffe-fast-rcnn."""

from mpicaffe.core.forks import Fork, Meaning, declare

declare(
    Fork(
        __name__,
        "R-CNN",
        layers={
            "Dropout": Meaning(
                "dropout:Dropout",
                export="export:dropout",
                fits=lambda layer: not layer.dropout_param.scale_train,
            ),
        },
    )
)
