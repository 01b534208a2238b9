"""YOLO: eric612/MobileNet-YOLO, which was made from SSD's Caffe."""

from typing import Any

from mpicaffe.core.forks import Fork, Meaning, declare


def _has_several_sizes(net: Any) -> bool:
    return any(len(layer.transform_param.resize_param) > 1 for layer in net.layer)


declare(
    Fork(
        __name__,
        "MobileNet-YOLO",
        base="ssd",
        layers={
            "AnnotatedData": Meaning("annotated_data:AnnotatedData"),
            "RegionLoss": Meaning("region_loss:RegionLoss"),
            "ReLU6": Meaning("relu6:ReLU6", export="export:relu6"),
            "Reorg": Meaning("resampling:Reorg", export="export:reorg"),
            "Upsample": Meaning(
                "resampling:Upsample",
                export="export:upsample",
                fits=lambda layer: len(layer.bottom) == 1,
            ),
            "YoloDetectionOutput": Meaning(
                "detection_output:YoloDetectionOutput", export="export:yolo_detection_output"
            ),
            "Yolov3": Meaning("yolov3:Yolov3"),
            "Yolov3DetectionOutput": Meaning(
                "detection_output:Yolov3DetectionOutput", export="export:yolov3_detection_output"
            ),
        },
        recognises=_has_several_sizes,
        offers={
            "detector": {
                "YoloDetectionOutput": "deploy:DetectionOutput",
                "Yolov3DetectionOutput": "deploy:DetectionOutput",
            },
            "lr_policy": {"multifixed": "multifixed:MultiFixed"},
        },
    )
)
