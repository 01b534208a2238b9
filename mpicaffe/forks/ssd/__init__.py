"""SSD: the branch ssd of weiliu89/caffe."""

from typing import Any

from mpicaffe.core.forks import Fork, Meaning, declare

_TRANSFORMS = "distort_param", "expand_param", "resize_param", "noise_param", "emit_constraint"


def _transforms(layer: Any) -> bool:
    return any(field.name in _TRANSFORMS for field, _ in layer.transform_param.ListFields())


declare(
    Fork(
        __name__,
        "SSD",
        layers={
            "AnnotatedData": Meaning("annotated_data:AnnotatedData"),
            "Data": Meaning("resized_data:Data", fits=_transforms),
            "ImageData": Meaning("resized_data:ImageData", fits=_transforms),
            "VideoData": Meaning("resized_data:VideoData", fits=_transforms),
            "DetectionEvaluate": Meaning("detection_evaluate:DetectionEvaluate"),
            "DetectionOutput": Meaning(
                "detection_output:DetectionOutput", export="export:detection_output"
            ),
            "MultiBoxLoss": Meaning("multibox_loss:MultiBoxLoss"),
            "Normalize": Meaning("normalize:Normalize", export="export:normalize", blobs=(1,)),
            "Permute": Meaning("permute:Permute", export="export:permute"),
            "PriorBox": Meaning("prior_box:PriorBox", export="export:prior_box"),
            # SSDLite's nets have it too, so it must not count as a sign of MobileNet-YOLO.
            "ReLU6": Meaning(
                "mpicaffe.forks.yolo.relu6:ReLU6", export="mpicaffe.forks.yolo.export:relu6"
            ),
            "SmoothL1Loss": Meaning(  # with a loss_weight, R-CNN's is the same
                "smooth_l1:SmoothL1Loss",
                fits=lambda layer: len(layer.bottom) < 4 and not layer.loss_weight,
            ),
        },
        offers={
            "detector": {"DetectionOutput": "deploy:DetectionOutput"},
            "evaluator": {"detection": "evaluator:MeanAveragePrecision"},
            "preprocessing": {"ssd": "deploy:Preprocessing"},
            "record kind": {"AnnotatedDatum": "inspection:ANNOTATED_DATUM"},
        },
    )
)
