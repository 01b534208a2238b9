"""2-D convolution through cuDNN. A pass that it refuses or gets wrong goes through im2col."""

import dataclasses
import math
import zlib

import numpy as np
from numpy import ndarray

from mpicaffe.engines.cuda.cudnn import Descriptors, Pass
from mpicaffe.engines.cuda.libraries import LibraryError
from mpicaffe.engines.cuda.unfolded_convolution import UnfoldedConvolution
from mpicaffe.engines.layout import Format, Shape, layouts_coincide
from mpicaffe.errors import format_shape
from mpicaffe.log import log

# As a fraction of the results' standard deviation. A wrong formula misses by about 1.
_TOLERANCES = {"float64": 1e-9, "float32": 3e-3, "tf32": 3e-2, "float16": 5e-2, "bfloat16": 0.15}


class CudnnConvolution(UnfoldedConvolution):
    def setup(self) -> None:
        super().setup()
        self._algorithms: dict[Pass, tuple[int, int]] = {}  # with their workspace sizes
        session = self.engine.cudnn
        if not self.spec.input_shape[0]:
            return
        try:
            self._descriptors = Descriptors(session.library, self.spec, self.engine.precision)
        except LibraryError as error:
            self._warn(str(error))
            return
        for direction in Pass:
            try:
                offers = session.algorithms(self._descriptors, direction)
                sound = (offer for offer in offers if self._is_sound(direction, offer))
                if offer := next(sound, None):
                    self._algorithms[direction] = offer
            except LibraryError as error:
                self._warn(str(error))

    @property
    def name(self) -> str:  # type: ignore[override]
        names = {0: UnfoldedConvolution.name, len(Pass): "cuDNN"}
        return names.get(len(self._algorithms), "cuDNN and im2col")

    def convolve(self, x: ndarray, weights: ndarray, y: ndarray) -> None:
        self._run(Pass.FORWARD, x, weights, y)

    def backward_input(self, dy: ndarray, weights: ndarray, dx: ndarray) -> None:
        self._run(Pass.INPUT, dx, weights, dy)

    def backward_weights(self, x: ndarray, dy: ndarray, dweights: ndarray) -> None:
        self._run(Pass.WEIGHTS, x, dweights, dy)

    def _run(self, direction: Pass, x: ndarray, w: ndarray, y: ndarray) -> None:
        if offer := self._algorithms.get(direction):
            try:
                self._through_cudnn(direction, offer, x, w, y)
                return
            except LibraryError as error:
                if self.engine.xp.cuda.get_current_stream().is_capturing():
                    raise  # better to do without the graph than without cuDNN
                self._warn(str(error))
                del self._algorithms[direction]
        self._through_columns(direction, x, w, y)

    def _through_cudnn(
        self, direction: Pass, offer: tuple[int, int], x: ndarray, w: ndarray, y: ndarray
    ) -> None:
        engine, (algorithm, size) = self.engine, offer
        given, result = {"x": x, "w": w, "y": y}, direction.roles[-1]
        packed = {role: self._packed(role, given[role], role != result) for role in direction.roles}
        workspace = engine.scratch("work", size, np.uint8)
        engine.cudnn.run(self._descriptors, direction, algorithm, workspace, tuple(packed.values()))
        if packed[result] is not given[result]:
            engine.copy(packed[result], given[result])

    def _packed(self, role: str, array: ndarray, is_operand: bool) -> ndarray:
        """The array, or a stand-in for it, channels-last and of the descriptors' type."""
        dtype = self.format.dtype or self.engine.dtype
        if array.dtype == dtype and (role != "w" or layouts_coincide(array.shape)):
            return array
        packed = self.layout.view(self.engine.scratch(role, array.size, dtype), array.shape)
        if is_operand:
            self.engine.copy(array, packed)
        return packed

    def _through_columns(self, direction: Pass, x: ndarray, w: ndarray, y: ndarray) -> None:
        if direction is Pass.FORWARD:
            super().convolve(x, w, y)
        elif direction is Pass.INPUT:
            super().backward_input(y, w, x)
        else:
            super().backward_weights(x, y, w)

    def _is_sound(self, direction: Pass, offer: tuple[int, int]) -> bool:
        """Each algorithm is checked once for each kind of filter, whatever the images' size."""
        channels = self.spec.input_shape[1]
        kind = dataclasses.replace(self.spec, input_shape=(0, channels), bias=False, relu=False)
        key, verdicts = (kind, direction, offer[0]), self.engine.verdicts
        if key not in verdicts:
            try:
                verdicts[key] = self._agrees(direction, offer)
            except LibraryError as error:
                self._warn(str(error))
                return False
            finally:
                self.engine.trim()
            if not verdicts[key]:
                self._warn(f"its {direction.word} algorithm {offer[0]} disagrees with im2col")
        return verdicts[key]

    def _agrees(self, direction: Pass, offer: tuple[int, int]) -> bool:
        spec, engine, result = self.spec, self.engine, direction.roles[-1]
        shapes = {"x": spec.input_shape, "w": spec.weight_shape, "y": spec.output_shape}
        arrays = {role: self._noise(role, shape, role) for role, shape in shapes.items()}
        expected = self._noise(result, shapes[result], "expected")
        self._through_cudnn(direction, offer, **arrays)
        self._through_columns(direction, **arrays | {result: expected})
        products = math.prod((*spec.output_shape, *spec.weight_shape[1:]))
        overlap = math.prod(spec.stride) if direction is Pass.INPUT else 1
        deviation = math.sqrt(overlap * products / expected.size) / 3
        tolerance, differs = _TOLERANCES[engine.precision] * deviation, engine.zeros(1, np.int32)
        compared = arrays[result], expected
        self.kernels.each("flag_differences", expected.size, tolerance, *compared, differs)
        return not differs.get()[0]

    def _noise(self, role: str, shape: Shape, name: str) -> ndarray:
        layout, dtype = Format() if role == "w" else self.format
        memory = self.engine.zeros(math.prod(shape), dtype)
        self.kernels.each("noise", memory.size, zlib.crc32(name.encode()), memory)
        return layout.view(memory, shape)

    def _warn(self, reason: str) -> None:
        filters = format_shape(self.spec.weight_shape)
        log.warning("cuDNN is passed over for %s filters: %s", filters, reason)
