"""SSD: the branch ssd of weiliu89/caffe."""

from mpicaffe.core.forks import Fork, Meaning, declare

declare(
    Fork(
        __name__,
        "SSD",
        layers={
            "DetectionEvaluate": Meaning("detection_evaluate:DetectionEvaluate"),
            "DetectionOutput": Meaning("detection_output:DetectionOutput"),
            "MultiBoxLoss": Meaning("multibox_loss:MultiBoxLoss"),
            "Normalize": Meaning("normalize:Normalize", blobs=(1,)),
            "Permute": Meaning("permute:Permute"),
            "PriorBox": Meaning("prior_box:PriorBox"),
        },
        offers={"evaluator": {"detection": "evaluator:MeanAveragePrecision"}},
    )
)
