"""What `predict` and `export_onnx` need of SSD's data layers and of its DetectionOutput."""

import copy
import os
import re
from random import Random
from typing import Any

import numpy as np
from google.protobuf.text_format import MessageToString

from mpicaffe.data.datums import DatumSource
from mpicaffe.data.source import Source
from mpicaffe.engines.layout import Shape
from mpicaffe.errors import format_shape
from mpicaffe.forks.ssd.augment.noise import Noise
from mpicaffe.forks.ssd.augment.resizing import Resize
from mpicaffe.forks.ssd.augment.scene import Scene
from mpicaffe.forks.ssd.label_map import read_label_map
from mpicaffe.forks.ssd.records import BOX, OBJECT_COLUMNS, AnnotatedSource
from mpicaffe.formats.files import read_text
from mpicaffe.tools import detections, preprocessing
from mpicaffe.tools.preprocessing import Fitted

_LABEL_MAP = re.compile(r"^\s*item\s*:?\s*\{", re.MULTILINE)
_NAMES_LIMIT = 64 << 20  # bytes


def _shown_names(label_map: str) -> dict[int, str]:
    """Empty if the file is not there, as when a net comes from another machine."""
    items = read_label_map(label_map) if os.path.exists(label_map) else []
    return {item.label: (item.display_name or item.name).strip() for item in items}


class Preprocessing(preprocessing.Preprocessing):
    """With resize_param and noise_param, and without the steps that are drawn at random."""

    layer_types = ("AnnotatedData", *preprocessing.Preprocessing.layer_types)
    transform: Any
    _resize: Any = None

    def learn(self, layer: Any) -> None:
        self.has_boxes = layer.type == "AnnotatedData"
        if self.transform.resize_param:
            self.learn_from_records(layer)
            self._resize = resize = self.transform.resize_param[0]
            if not resize.interp_mode or resize.LINEAR in resize.interp_mode:
                resize.interp_mode[:] = [resize.LINEAR]
            del resize.interp_mode[1:]
            size = Resize(resize).size
            self.size = None if resize.resize_mode == resize.FIT_SMALL_SIZE else size
        else:
            super().learn(layer)
        label_map = layer.annotated_data_param.label_map_file
        if self.has_boxes:
            self.class_names = _shown_names(label_map) or self.class_names

    def open_records(self, layer: Any, kind: type[DatumSource] = DatumSource) -> Source:
        is_annotated = layer.type == "AnnotatedData"
        source = super().open_records(layer, AnnotatedSource if is_annotated else kind)
        if isinstance(source, AnnotatedSource):
            self.has_boxes = source.has_boxes or layer.annotated_data_param.HasField("anno_type")
        return source

    def fit(self, image: np.ndarray) -> Fitted:
        if resize := self._resize_param():
            whole = np.zeros((1, OBJECT_COLUMNS))
            whole[:, BOX] = 0, 0, 1, 1  # a box around the image shows where that ends up
            scene = Resize(resize)(Scene(image, whole, image.shape[:2]), np.zeros(1), Random(0))
            fitted = Fitted(scene.image, scene.objects[0, BOX] * np.tile(scene.size[::-1], 2))
        else:
            fitted = super().fit(image)
        if not self.transform.HasField("noise_param"):
            return fitted
        return fitted._replace(image=Noise(self.transform.noise_param)(fitted.image, Random(0)))

    def box_unit(self, input_size: Shape) -> Shape:
        resize = self._resize
        if resize and resize.resize_mode == resize.FIT_SMALL_SIZE:
            unit = resize.height_scale, resize.width_scale
            return unit if all(unit) else input_size
        return input_size

    def describe_fit(self) -> str:
        steps = [self._describe_resize() if self._resize else super().describe_fit()]
        if noise := MessageToString(self.transform.noise_param, as_one_line=True):
            steps.append(f"filtered by SSD's noise_param {{ {noise} }}")
        return ", ".join(filter(None, steps))

    def _describe_resize(self) -> str:
        resize = self._resize_param()
        size, method = format_shape((resize.height, resize.width)), resize.interp_mode[0]
        how = f"({resize.Interp_mode.Name(method).lower()})"
        if resize.resize_mode == resize.WARP:
            return f"resized to {size} {how}"
        if resize.resize_mode == resize.FIT_SMALL_SIZE:
            return f"scaled {how} to cover {size}"
        values = ", ".join(f"{value:g}" for value in resize.pad_value or [0])
        fill = values if resize.pad_mode == resize.CONSTANT else "copies of its border"
        if resize.pad_mode == resize.MIRRORED:
            fill = "its mirror image"
        return f"scaled {how} to fit in {size}, padded evenly with {fill}"

    def _resize_param(self) -> Any:
        """With `size`, which flags may have changed."""
        if not (self._resize and self.size):
            return self._resize
        resize = copy.deepcopy(self._resize)
        resize.height, resize.width = self.size
        if resize.resize_mode == resize.FIT_SMALL_SIZE and not self.crop:
            resize.resize_mode = resize.WARP
        return resize


class Detector(detections.Detector):
    """Its class names may come from a label map."""

    label_map = ""

    def class_names(self) -> dict[int, str]:
        return _shown_names(self.label_map)

    def read_names(self, path: str) -> dict[int, str]:
        is_map = os.path.isfile(path) and _LABEL_MAP.search(read_text(path, _NAMES_LIMIT))
        return _shown_names(path) if is_map else super().read_names(path)


class DetectionOutput(Detector):
    def __init__(self, layer: Any) -> None:
        self.options = options = layer.detection_output_param
        self.labels = [c for c in range(options.num_classes) if c != options.background_label_id]
        self.label_map = options.save_output_param.label_map_file
        options.ClearField("save_output_param")  # its files hold the results of a test
