"""From images to a net's input, and back."""

from collections.abc import Mapping, Sequence

import numpy as np

from mpicaffe.errors import format_shape, require, suggestion
from mpicaffe.pycaffe.images import resize_image


class Transformer:
    """`inputs` gives each input blob's shape. Its other attributes hold what was set for each."""

    def __init__(self, inputs: Mapping[str, Sequence[int]]) -> None:
        self.inputs = inputs
        self.transpose: dict[str, Sequence[int]] = {}
        self.channel_swap: dict[str, Sequence[int]] = {}
        self.raw_scale: dict[str, float] = {}
        self.mean: dict[str, np.ndarray] = {}
        self.input_scale: dict[str, float] = {}
        self.is_flow: dict[str, bool] = {}

    def preprocess(self, in_: str, data: np.ndarray) -> np.ndarray:
        """Resize, transpose, swap channels, apply raw_scale, subtract the mean, and scale."""
        size = self._item_shape(in_)[1:]
        array = data.astype(np.float32)
        if array.shape[:2] != size:
            array = resize_image(array, size)
        if (axes := self.transpose.get(in_)) is not None:
            array = array.transpose(axes)
        if (channels := self.channel_swap.get(in_)) is not None:
            array = array[list(channels)]
        for operation, setting in (
            (np.multiply, self.raw_scale),
            (np.subtract, self.mean),
            (np.multiply, self.input_scale),
        ):
            if setting.get(in_) is not None:
                operation(array, setting[in_], out=array)
        return array

    def deprocess(self, in_: str, data: np.ndarray) -> np.ndarray:
        """Undo `preprocess`, but for the resizing."""
        shape = self._item_shape(in_)
        array = data.squeeze().copy()
        if in_ in self.transpose and array.ndim < len(shape):
            array = array.reshape(-1, *data.shape[-2:])  # a lone channel is still an axis
        for operation, setting in (
            (np.divide, self.input_scale),
            (np.add, self.mean),
            (np.divide, self.raw_scale),
        ):
            if setting.get(in_) is not None:
                operation(array, setting[in_], out=array)
        if (channels := self.channel_swap.get(in_)) is not None:
            array = array[np.argsort(channels)]
        if (axes := self.transpose.get(in_)) is not None:
            array = array.transpose(np.argsort(axes).tolist())
        return array

    def set_transpose(self, in_: str, order: Sequence[int]) -> None:
        """(2, 0, 1) turns rows x columns x channels into Caffe's order."""
        axes = len(self._item_shape(in_))
        require(len(order) == axes, f'the transpose of "{in_}" must list {axes} axes: {order}')
        self.transpose[in_] = order

    def set_channel_swap(self, in_: str, order: Sequence[int]) -> None:
        """(2, 1, 0) turns RGB into BGR."""
        count = self._item_shape(in_)[0]
        require(len(order) == count, f'the swap of "{in_}" must list {count} channels: {order}')
        self.channel_swap[in_] = order

    def set_raw_scale(self, in_: str, scale: float) -> None:
        self._item_shape(in_)
        self.raw_scale[in_] = scale

    def set_input_scale(self, in_: str, scale: float) -> None:
        self._item_shape(in_)
        self.input_scale[in_] = scale

    def set_is_flow(self, in_: str, is_flow: bool) -> None:
        """LRCN's. As there, it is only kept: `flip_image` and `oversample` must be told too."""
        self._item_shape(in_)
        self.is_flow[in_] = is_flow

    def set_mean(self, in_: str, mean: np.ndarray) -> None:
        """One value for each channel, or an image, which is resized to the input's size."""
        shape = self._item_shape(in_)
        image = mean[:, None, None] if mean.ndim == 1 else mean[None] if mean.ndim == 2 else mean
        if image.ndim != 3 or len(image) not in (shape[0], 1 if mean.ndim > 1 else None):
            raise ValueError(
                f'a mean of {format_shape(mean.shape)} does not fit "{in_}", '
                f"which is {format_shape(shape)}"
            )
        if mean.ndim > 1 and image.shape[1:] != shape[1:]:
            image = resize_image(image.transpose(1, 2, 0), shape[1:]).transpose(2, 0, 1)
        self.mean[in_] = image

    def _item_shape(self, name: str) -> tuple[int, ...]:
        require(
            name in self.inputs,
            f'"{name}" is not one of the Transformer\'s inputs{suggestion(name, self.inputs)}',
        )
        return tuple(self.inputs[name])[1:]
