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
            "SmoothL1Loss": Meaning(  # with a loss_weight, R-CNN's is the same
                "smooth_l1:SmoothL1Loss",
                fits=lambda layer: len(layer.bottom) < 4 and not layer.loss_weight,
            ),
        },
        offers={"evaluator": {"detection": "evaluator:MeanAveragePrecision"}},
    )
)
