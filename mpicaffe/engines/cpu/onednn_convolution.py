"""Direct convolution by oneDNN. Weights are repacked into scratch memory for each call."""

import math
from ctypes import c_void_p
from functools import cached_property
from typing import Any

import numpy as np
from numpy import ndarray

from mpicaffe.engines import operations
from mpicaffe.engines.cpu import onednn
from mpicaffe.engines.cpu.convolution import ChannelsLastConvolution
from mpicaffe.engines.cpu.onednn import Primitive, dims
from mpicaffe.engines.cpu.scratch import scratch
from mpicaffe.engines.layout import Shape

_DIRECT = 1
_FORWARD_TRAINING = 64
_QUERY_WEIGHTS, _QUERY_DIFF_WEIGHTS = 131, 132
_SRC, _DST, _WEIGHTS, _BIAS = 1, 17, 33, 41
_DIFF_SRC, _DIFF_DST, _DIFF_WEIGHTS = 129, 145, 161


class OneDnnConvolution(ChannelsLastConvolution, operations.TwoPassConvolution):
    name = "oneDNN"

    def forward(self, x: ndarray, weights: ndarray, bias: ndarray | None, y: ndarray) -> None:
        convolve, pack, size = self._forward
        packed = _packed(size)
        pack(weights, packed)
        convolve(x, packed, y, *([] if bias is None else [bias]))

    def backward_input(self, dy: ndarray, weights: ndarray, dx: ndarray) -> None:
        convolve, pack, size = self._backward_input
        packed = _packed(size)
        pack(weights, packed)
        convolve(dx, packed, dy)

    def backward_weights(self, x: ndarray, dy: ndarray, dweights: ndarray) -> None:
        convolve, unpack, size = self._backward_weights
        packed = _packed(size)
        convolve(x, packed, dy)
        unpack(packed, dweights)

    @cached_property
    def _library(self) -> onednn.Library:
        library = onednn.load()
        assert library is not None
        return library

    @cached_property
    def _forward(self) -> tuple[Primitive, Primitive, int]:
        library, description = self._library, self._forward_description
        packed = library.query(description, _QUERY_WEIGHTS)
        formats = {_SRC: self._input, _WEIGHTS: packed, _DST: self._output}
        if self.spec.bias:
            formats[_BIAS] = self._bias
        pack = library.reorder(self._plain_weights, packed)
        return Primitive(library, description, formats), pack, library.size(packed)

    @cached_property
    def _backward_input(self) -> tuple[Primitive, Primitive, int]:
        library = self._library
        description = self._describe_backward("data", self._input, self._any_weights)
        packed = library.query(description, _QUERY_WEIGHTS)
        formats = {_DIFF_SRC: self._input, _WEIGHTS: packed, _DIFF_DST: self._output}
        pack = library.reorder(self._plain_weights, packed)
        return Primitive(library, description, formats), pack, library.size(packed)

    @cached_property
    def _backward_weights(self) -> tuple[Primitive, Primitive, int]:
        library = self._library
        description = self._describe_backward("weights", self._input, self._any_weights, None)
        packed = library.query(description, _QUERY_DIFF_WEIGHTS)
        formats = {_SRC: self._input, _DIFF_WEIGHTS: packed, _DIFF_DST: self._output}
        unpack = library.reorder(packed, self._plain_weights)
        return Primitive(library, description, formats), unpack, library.size(packed)

    @cached_property
    def _forward_description(self) -> c_void_p:
        library = self._library
        bias = self._bias if self.spec.bias else None
        return library.create(
            *("primitive_desc", "create", library.engine, _FORWARD_TRAINING, _DIRECT),
            *(self._input, self._any_weights, bias, self._output, *self._geometry()),
            library.attributes(relu=self.spec.relu),
            variety="convolution_forward",
        )

    def _describe_backward(self, direction: str, *formats: c_void_p | None) -> c_void_p:
        library = self._library
        return library.create(
            "primitive_desc",
            "create",
            *(library.engine, _DIRECT, *formats, self._output),
            *(*self._geometry(), self._forward_description, library.attributes()),
            variety=f"convolution_backward_{direction}",
        )

    def _geometry(self) -> tuple[Any, ...]:
        spec = self.spec
        gaps = [dilation - 1 for dilation in spec.dilation]
        return dims(spec.stride), dims(gaps), dims(spec.pad), dims(spec.pad)

    @cached_property
    def _input(self) -> c_void_p:
        return self._channels_last(self.spec.input_shape)

    @cached_property
    def _output(self) -> c_void_p:
        return self._channels_last(self.spec.output_shape)

    @cached_property
    def _bias(self) -> c_void_p:
        return self._library.strided([self.spec.outputs], [1])

    @cached_property
    def _any_weights(self) -> c_void_p:
        return self._library.any_format(self._weight_shape())

    @cached_property
    def _plain_weights(self) -> c_void_p:
        shape = self._weight_shape()
        return self._library.strided(shape, [math.prod(shape[i + 1 :]) for i in range(len(shape))])

    def _weight_shape(self) -> Shape:
        groups, (outputs, *rest) = self.spec.groups, self.spec.weight_shape
        return (groups, outputs // groups, *rest) if groups > 1 else (outputs, *rest)

    def _channels_last(self, shape: Shape) -> c_void_p:
        _, channels, height, width = shape
        strides = (height * width * channels, 1, width * channels, channels)
        return self._library.strided(shape, strides)


def _packed(size: int) -> ndarray:
    return scratch("weights", size, np.dtype(np.uint8))
