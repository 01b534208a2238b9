"""A net that classifies whole images."""

from collections.abc import Sequence

import numpy as np

from mpicaffe.errors import require
from mpicaffe.formats import schema
from mpicaffe.pycaffe import images
from mpicaffe.pycaffe.net import FileName, Net
from mpicaffe.pycaffe.transformer import Transformer


class ImageScorer(Net):
    """A trained net with a `transformer` for its first input."""

    def __init__(
        self,
        model_file: FileName,
        pretrained_file: FileName,
        mean: np.ndarray | None,
        input_scale: float | None,
        raw_scale: float | None,
        channel_swap: Sequence[int] | None,
    ) -> None:
        super().__init__(model_file, schema.TEST, weights=pretrained_file)
        require(self.inputs, f"{model_file}: has no Input layer; give the net's deploy version")
        name = self.inputs[0]
        self.transformer = transformer = Transformer({name: self.blobs[name].shape})
        transformer.set_transpose(name, (2, 0, 1))
        if channel_swap is not None:
            transformer.set_channel_swap(name, channel_swap)
        if raw_scale is not None:
            transformer.set_raw_scale(name, raw_scale)
        if mean is not None:
            transformer.set_mean(name, mean)
        if input_scale is not None:
            transformer.set_input_scale(name, input_scale)

    def _score(self, crops: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
        name = self.inputs[0]
        prepared = [self.transformer.preprocess(name, crop) for crop in crops]
        return self.forward_all(None, **{name: prepared})[self.outputs[0]]


class Classifier(ImageScorer):
    """Images are resized to `image_dims`, by default the input's size, and then cropped."""

    def __init__(
        self,
        model_file: FileName,
        pretrained_file: FileName,
        image_dims: images.Size | None = None,
        mean: np.ndarray | None = None,
        input_scale: float | None = None,
        raw_scale: float | None = None,
        channel_swap: Sequence[int] | None = None,
    ) -> None:
        super().__init__(model_file, pretrained_file, mean, input_scale, raw_scale, channel_swap)
        self.crop_dims = np.array(self.blobs[self.inputs[0]].shape[2:])
        self.image_dims = (
            image_dims if image_dims is not None and len(image_dims) else self.crop_dims
        )

    def predict(self, inputs: Sequence[np.ndarray], oversample: bool = True) -> np.ndarray:
        """The first output for each image: the mean over ten crops, or that of the centre."""
        resized = [images.resize_image(image, self.image_dims) for image in inputs]
        if not oversample:
            return self._score([images.centre_crop(image, self.crop_dims) for image in resized])
        scores = self._score(images.oversample(resized, self.crop_dims))
        return scores.reshape(len(resized), 10, -1).mean(axis=1)
