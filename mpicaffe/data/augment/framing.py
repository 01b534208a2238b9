"""resized_crop_param and crop_pad, for the sources that do their own cropping."""

from random import Random

import numpy as np

from mpicaffe.data.augment.resized_crop import ResizedCrop
from mpicaffe.data.transformer import mean_part, padded
from mpicaffe.engines.layout import Shape
from mpicaffe.errors import format_shape, require
from mpicaffe.formats import schema


class Framing:
    """What comes before a crop of `crop_size`. The frames of a clip share one draw."""

    def __init__(self, options: schema.TransformationParameter, *, training: bool) -> None:
        self._options, self.pad = options, options.crop_pad
        self.resize = None
        if options.HasField("resized_crop_param"):
            crop = (options.crop_size,) * 2 if options.crop_size else None
            self.resize = ResizedCrop(options.resized_crop_param, crop, training=training)

    def __call__(self, frames: list[np.ndarray], rng: Random) -> list[np.ndarray]:
        """Frames of one size, each of rows x columns x channels."""
        if self.resize:
            window = self.resize.window(frames[0].shape[0], frames[0].shape[1], rng)
            frames = [window.take(frame, self.resize.method) for frame in frames]
        if not self.pad:
            return frames
        size = frames[0].shape[:2]
        require(
            self.pad < min(size),
            f"a crop_pad of {self.pad} could leave nothing of {format_shape(size)} in a crop",
        )
        return [padded(frame.transpose(2, 0, 1), self.pad).transpose(1, 2, 0) for frame in frames]

    def fit_mean(self, image: np.ndarray) -> np.ndarray:
        """A mean image gets a margin as the frames do. Under a resize, its centre is used."""
        if not self.resize:
            return np.pad(image, [(0, 0), (self.pad, self.pad), (self.pad, self.pad)], "edge")
        shape: Shape = (len(image), self._options.crop_size, self._options.crop_size)
        _, top, left = np.subtract(image.shape, shape) // 2
        return mean_part(image, self._options.mean_file, shape, top, left)
