"""What `predict` and `export_onnx` need of YOLO's output layers."""

from typing import Any

from mpicaffe.forks.ssd.deploy import Detector


class DetectionOutput(Detector):
    def __init__(self, layer: Any) -> None:
        if layer.type == "Yolov3DetectionOutput":
            self.options = layer.yolov3_detection_output_param
        else:
            self.options = layer.yolo_detection_output_param
            self.label_map = self.options.label_map_file
            self.options.ClearField("label_map_file")  # or the layer would report it as ignored
        self.labels = range(1, self.options.num_classes + 1)
