"""Convolution3D and Pooling3D."""

from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from mpicaffe.engines.layout import Shape
from mpicaffe.errors import require
from mpicaffe.forks.videocaffe.convolution import Window
from mpicaffe.forks.videocaffe.pooling import VolumePooling
from mpicaffe.layers.base import Blobs
from mpicaffe.layers.convolution import Convolution


def _window(options: Any, temporal_pad: int) -> Window:
    for field in ("kernel_size", "kernel_depth", "stride", "temporal_stride"):
        require(getattr(options, field), f"{field} must be at least 1")
    return Window(
        (options.kernel_depth, options.kernel_size, options.kernel_size),
        (options.temporal_stride, options.stride, options.stride),
        (temporal_pad, options.pad, options.pad),
    )


class Convolution3D(Convolution):
    """Convolution, but that its bias has five axes, as C3D's weights and scripts expect."""

    reads = ("convolution3d_param",)
    param: Any

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        options, plain = self.param.convolution3d_param, self.param.convolution_param
        found = self.describe_bottoms(bottom)
        require(len(bottom[0].shape) == 5, f"needs a bottom with 5 axes, but {found}")
        if options.group != 1:
            self.report_ignored(options, ["group"], "C3D does not read it")
        self.report_ignored(options, ["filter_group"], "it only saves memory in C3D")
        plain.Clear()
        plain.num_output, plain.bias_term = options.num_output, options.bias_term
        plain.kernel_size[:], plain.stride[:], plain.pad[:] = _window(options, options.temporal_pad)
        plain.weight_filler.CopyFrom(options.weight_filler)
        plain.bias_filler.CopyFrom(options.bias_filler)
        super().setup(bottom, top)
        for bias in self.blobs[1:]:
            bias.reshape(1, 1, 1, 1, options.num_output)

    def parameter(self, index: int) -> np.ndarray:
        return super().parameter(index).reshape(self._plain_shape(index))

    def parameter_gradient(self, index: int) -> AbstractContextManager[np.ndarray]:
        return self.blobs[index].grads.adding(self._plain_shape(index))

    def _plain_shape(self, index: int) -> Shape:
        return self.blobs[index].shape[-1 if index else 0 :]


class Pooling3D(VolumePooling):
    reads = ("pooling3d_param",)

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        options = self.param.pooling3d_param
        self.choose_method(options)
        require(self.method == "average" or not options.pad, "as in C3D, only AVE takes a pad")

    def find_window(self, sizes: Shape) -> Window:
        return _window(self.param.pooling3d_param, 0)
