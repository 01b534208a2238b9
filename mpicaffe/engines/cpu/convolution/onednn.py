"""Direct convolution by oneDNN. Weights are repacked into scratch memory for each call.

oneDNN 3.2 keeps the code of its `brg` implementations for ever, and reuses it only if a new
kernel has the same bytes. Those that hold the address of a table never do, so a net whose shapes
change would grow with every batch. They are avoided: with a ReLU, and with AVX2's table of masks.
"""

import math
import re
from ctypes import c_void_p
from functools import cached_property
from typing import Any

import numpy as np
from numpy import ndarray

from mpicaffe.engines import operations
from mpicaffe.engines.cpu import elementwise
from mpicaffe.engines.cpu.convolution import onednn_library
from mpicaffe.engines.cpu.convolution.base import ChannelsLastConvolution
from mpicaffe.engines.cpu.convolution.onednn_library import Primitive, dims
from mpicaffe.engines.cpu.scratch import scratch
from mpicaffe.engines.layout import Shape

_FEW_CHANNELS = 16  # one vector
_DIRECT = 1
_FORWARD_TRAINING = 64
_QUERY_WEIGHTS, _QUERY_DIFF_WEIGHTS = 131, 132
_SRC, _DST, _WEIGHTS, _BIAS = 1, 17, 33, 41
_DIFF_SRC, _DIFF_DST, _DIFF_WEIGHTS = 129, 145, 161


def suits_onednn(spec: operations.ConvolutionSpec) -> bool:
    """With AVX-512: whether a side has too few channels to keep the direct kernel's tiles busy.

    It compiles code for each shape, so it gets no single images, whose size tends to change.
    """
    channels = min(spec.input_shape[1], spec.outputs) // spec.groups
    return channels <= _FEW_CHANNELS and spec.input_shape[0] > 1


class OneDnnConvolution(ChannelsLastConvolution, operations.TwoPassConvolution):
    name = "oneDNN"

    def forward(self, x: ndarray, weights: ndarray, bias: ndarray | None, y: ndarray) -> None:
        convolve, pack, size = self._forward
        packed = _packed(size)
        pack(weights, packed)
        convolve(x, packed, y, *([] if bias is None else [bias]))
        if self.spec.relu and not self._fuses_relu:
            elementwise.ReLU(operations.ReLUSpec(0.0), self.engine).forward(y, y)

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
    def _library(self) -> onednn_library.Library:
        library = onednn_library.load()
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
        self._avoid_masks(description, self.spec.input_shape[1])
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
    def _fuses_relu(self) -> bool:
        """Of the other implementations, `brg` would leak, and `gemm` is slow at it."""
        return self.spec.relu and self._library.implementation(self._with_relu).startswith("jit")

    @cached_property
    def _with_relu(self) -> c_void_p:
        return self._describe_forward(relu=True)

    @cached_property
    def _forward_description(self) -> c_void_p:
        return self._with_relu if self._fuses_relu else self._describe_forward(relu=False)

    def _describe_forward(self, *, relu: bool) -> c_void_p:
        library = self._library
        bias = self._bias if self.spec.bias else None
        description = library.create(
            *("primitive_desc", "create", library.engine, _FORWARD_TRAINING, _DIRECT),
            *(self._input, self._any_weights, bias, self._output, *self._geometry()),
            library.attributes(relu=relu),
            variety="convolution_forward",
        )
        self._avoid_masks(description, self.spec.outputs)
        return description

    def _avoid_masks(self, description: c_void_p, channels: int) -> None:
        """Go on to another implementation if the result's channels fill no whole AVX2 vectors."""
        library, is_ragged = self._library, channels // self.spec.groups % 8
        while is_ragged and re.match("brg.*avx2", library.implementation(description)):
            library.call("primitive_desc_next_impl", description)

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
