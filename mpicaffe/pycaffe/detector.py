"""A net that classifies windows of images, as R-CNN does."""

import importlib
import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from mpicaffe.errors import UserError, require
from mpicaffe.pycaffe import images
from mpicaffe.pycaffe.classifier import ImageScorer
from mpicaffe.pycaffe.net import FileName

Window = Sequence[int] | np.ndarray  # top, left, bottom, right
_PROPOSER = "selective_search_ijcv_with_python"


class Detector(ImageScorer):
    """`context_pad` pixels at each edge of the net's input show what surrounds the window."""

    def __init__(
        self,
        model_file: FileName,
        pretrained_file: FileName,
        mean: np.ndarray | None = None,
        input_scale: float | None = None,
        raw_scale: float | None = None,
        channel_swap: Sequence[int] | None = None,
        context_pad: int | None = None,
    ) -> None:
        super().__init__(model_file, pretrained_file, mean, input_scale, raw_scale, channel_swap)
        self.configure_crop(context_pad)

    def configure_crop(self, context_pad: int | None) -> None:
        name, transformer = self.inputs[0], self.transformer
        _, channels, height, width = self.blobs[name].shape
        require(2 * (context_pad or 0) < min(height, width), "context_pad leaves no window")
        self.context_pad = context_pad
        self.crop_dims = np.array([height, width, channels])
        # What lies outside the image is filled with the colours that become zero.
        self.crop_mean = transformer.deprocess(name, np.zeros((channels, height, width), "f"))

    def detect_windows(
        self, images_windows: Iterable[tuple[FileName, Iterable[Window]]]
    ) -> list[dict[str, Any]]:
        """A `filename`, `window` and `prediction` for each window of each image file."""
        detections: list[dict[str, Any]] = []
        crops = []
        for filename, windows in images_windows:
            image = images.load_image(filename, color=self.crop_dims[2] != 1)
            for window in windows:
                detections.append({"filename": filename, "window": window})
                crops.append(self.crop(image, window))
        for detection, scores in zip(detections, self._score(crops) if crops else (), strict=True):
            detection["prediction"] = scores
        return detections

    def detect_selective_search(self, image_fnames: Iterable[FileName]) -> list[dict[str, Any]]:
        """`detect_windows` on the proposals of the module that pycaffe uses, which needs MATLAB."""
        try:
            proposer = importlib.import_module(_PROPOSER)
        except ImportError as error:
            raise UserError(f"selective search needs the module {_PROPOSER}: {error}") from None
        paths = [os.path.abspath(name) for name in image_fnames]
        proposals = proposer.get_windows(paths, cmd="selective_search_rcnn")
        return self.detect_windows(zip(paths, proposals, strict=True))

    def crop(self, im: np.ndarray, window: Window) -> np.ndarray:
        """The window's pixels, or with `context_pad` an image of the input's size."""
        corners = np.asarray(window, float).reshape(2, 2)
        if not self.context_pad:
            return _cut(im, corners, window)
        size = self.crop_dims[:2]
        half = (corners[1] - corners[0] + 1) / 2
        reach = half * (size / (size - 2 * self.context_pad))
        widened = np.round([corners[0] + half - reach, corners[0] + half + reach])
        zoom = size / (widened[1] - widened[0] + 1)
        inside = np.clip(widened, 0, im.shape[:2])
        start = np.round((inside[0] - widened[0]) * zoom).astype(int)
        extent = np.minimum(np.round((inside[1] - inside[0] + 1) * zoom).astype(int), size - start)
        (y, x), (height, width) = start, extent
        result = self.crop_mean.copy()
        result[y : y + height, x : x + width] = images.resize_image(
            _cut(im, inside, window), extent
        )
        return result


def _cut(image: np.ndarray, corners: np.ndarray, window: Window) -> np.ndarray:
    (top, left), (bottom, right) = corners.astype(int)
    part = image[top:bottom, left:right]
    require(part.size, f"the window {window} holds no pixel of an image of {image.shape[:2]}")
    return part
