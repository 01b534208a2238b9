"""Convolution through cuDNN. A pass that it refuses or gets wrong goes through im2col."""

import dataclasses
import math

import numpy as np
from numpy import ndarray

from mpicaffe.engines.cuda.cudnn_choice import choice_for
from mpicaffe.engines.cuda.cudnn_plans import ALIGNMENT, Offer, Pass
from mpicaffe.engines.cuda.libraries import LibraryError
from mpicaffe.engines.cuda.unfolded_convolution import UnfoldedConvolution
from mpicaffe.engines.layout import layouts_coincide

_LEAST_CHANNELS = {"tf32": 4, "bfloat16": 8, "float16": 8}


class CudnnConvolution(UnfoldedConvolution):
    def setup(self) -> None:
        super().setup()
        spec, (images, channels, *sizes) = self.spec, self.spec.input_shape
        # Tensor cores read 16 bytes of channels at a time, and a first layer has fewer.
        least = _LEAST_CHANNELS.get(self.engine.precision, 1) if spec.groups == 1 else 1
        self._padded_channels = least if channels < least else 0
        shape = (images, max(channels, least), *sizes)
        bare = dataclasses.replace(spec, input_shape=shape, bias=False, relu=False)
        directions = Pass if images else ()
        self._choices = {each: choice_for(self.engine, bare, each) for each in directions}

    @property
    def name(self) -> str:  # type: ignore[override]
        names = {0: UnfoldedConvolution.name, len(Pass): "cuDNN"}
        count = sum(bool(choice.offer) for choice in self._choices.values())
        return names.get(count, "cuDNN and im2col")

    def convolve(self, x: ndarray, weights: ndarray, y: ndarray) -> None:
        self._run(Pass.FORWARD, x, weights, y)

    def backward_input(self, dy: ndarray, weights: ndarray, dx: ndarray) -> None:
        self._run(Pass.INPUT, dx, weights, dy)

    def backward_weights(self, x: ndarray, dy: ndarray, dweights: ndarray) -> None:
        self._run(Pass.WEIGHTS, x, dweights, dy)

    def _run(self, direction: Pass, x: ndarray, w: ndarray, y: ndarray) -> None:
        choice = self._choices[direction]
        if choice.offer:
            try:
                self._through_cudnn(direction, choice.offer, {"x": x, "w": w, "y": y})
                return
            except LibraryError as error:
                if self.engine.xp.cuda.get_current_stream().is_capturing():
                    raise  # better to do without the graph than without cuDNN
                choice.give_up(str(error))
        self.compute(direction.roles[-1], x, w, y)

    def _through_cudnn(self, direction: Pass, offer: Offer, given: dict[str, ndarray]) -> None:
        engine, result = self.engine, direction.roles[-1]
        packed = [self._packed(role, given[role], role != result) for role in direction.roles]
        offer.run(engine.scratch("work", offer.workspace, np.uint8), packed)
        if packed[-1] is not given[result]:
            engine.copy(packed[-1][:, : given[result].shape[1]], given[result])

    def _packed(self, role: str, array: ndarray, is_operand: bool) -> ndarray:
        """The array, or a stand-in for it: aligned, channels-last and of the activations' type."""
        dtype = self.format.dtype or self.engine.dtype
        if self._padded_channels and role != "y":
            return self._padded(role, array, dtype, is_operand)
        is_aligned = array.data.ptr % ALIGNMENT == 0  # type: ignore[attr-defined]
        if is_aligned and array.dtype == dtype and (role != "w" or layouts_coincide(array.shape)):
            return array
        packed = self.layout.view(self.engine.scratch(role, array.size, dtype), array.shape)
        if is_operand:
            self.engine.copy(array, packed)
        return packed

    def _padded(self, role: str, array: ndarray, dtype: np.dtype, is_operand: bool) -> ndarray:
        (count, channels, *sizes), width = array.shape, self._padded_channels
        pixels = math.prod(sizes)
        memory = self.engine.scratch(role, count * pixels * width, dtype)
        if is_operand:
            strides = (pixels, 1) if role == "w" else (1, channels)
            arguments = pixels, channels, *strides, array, memory
            self.kernels.each("pad_channels", memory.size, *arguments, width=width)
        return self.layout.view(memory, (count, width, *sizes))
