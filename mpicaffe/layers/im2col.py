"""Im2col: each window of an image as a run of channels."""

import math
from collections.abc import Sequence

import numpy as np

from mpicaffe.engines.operations.windows import interior
from mpicaffe.errors import format_shape, require
from mpicaffe.layers.base import Blobs, Saves, register_layer
from mpicaffe.layers.shapes import Rearrangement
from mpicaffe.layers.window_options import convolution_spec


@register_layer("Im2col")
class Im2col(Rearrangement):
    reads = ("convolution_param",)
    saves = Saves()
    is_capturable = True

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        unused = ["num_output", "group", "bias_term", "weight_filler", "bias_filler"]
        self.report_ignored(self.param.convolution_param, unused, "Im2col has no weights")

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        options, found = self.param.convolution_param, self.describe_bottoms(bottom)
        self._spec = spec = convolution_spec(options, bottom[0])
        sizes = spec.output_shape[2:]
        require(sizes, f"needs a spatial axis after axis {options.axis}, but {found}")
        require(
            min(sizes) > 0,
            f"{found}, which is too small for the {format_shape(spec.kernel)} kernel",
        )
        self._by_tap = (*spec.input_shape[:2], math.prod(spec.kernel), *sizes)
        leading = bottom[0].shape[: bottom[0].axis(options.axis)]
        top[0].reshape(*leading, math.prod(self._by_tap[1:3]), *sizes)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        padded, image = self._padded_zeros()
        image[...] = bottom[0].values.read(bottom[0].layout).reshape(image.shape)
        columns = top[0].values.write().reshape(self._by_tap)
        for position, tap in enumerate(self._spec.taps):
            columns[:, :, position] = padded[tap]

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            padded, image = self._padded_zeros()
            columns = top[0].grads.read().reshape(self._by_tap)
            for position, tap in enumerate(self._spec.taps):
                padded[tap] += columns[:, :, position]
            bottom[0].grads.write(bottom[0].layout)[...] = image.reshape(bottom[0].shape)

    def _padded_zeros(self) -> tuple[np.ndarray, np.ndarray]:
        """The padded image, and the part of it that is no padding."""
        padded = self.xp.zeros(self._spec.padded_shape, self.engine.dtype)
        return padded, padded[interior(self._spec.input_shape, self._spec.pad)]
