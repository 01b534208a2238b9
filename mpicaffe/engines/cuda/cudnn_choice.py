"""Which of cuDNN's offers runs a pass: the first that is sound, or else the one timed fastest."""

import dataclasses
import math
import zlib
from itertools import islice
from typing import Any

import numpy as np
from numpy import ndarray

from mpicaffe.engines.cuda.cudnn_plans import Offer, Pass, shapes_of
from mpicaffe.engines.cuda.engine import CudaEngine
from mpicaffe.engines.cuda.libraries import LibraryError
from mpicaffe.engines.cuda.unfolded_convolution import UnfoldedConvolution
from mpicaffe.engines.layout import Layout, Shape
from mpicaffe.engines.operations import ConvolutionSpec
from mpicaffe.errors import format_shape
from mpicaffe.log import log

# As a fraction of the results' standard deviation. A wrong formula misses by about 1.
_TOLERANCES = {"float64": 1e-9, "float32": 3e-3, "tf32": 3e-2, "float16": 5e-2, "bfloat16": 0.15}
_MOST_TIMED = 12  # offers for each pass
_TIMED_RUNS = 5
_MOST_KEPT = 4096


class Choice:
    """All convolutions of one shape share one for each pass. Its `offer` is None for im2col."""

    def __init__(self, engine: CudaEngine, spec: ConvolutionSpec, direction: Pass) -> None:
        assert engine.cudnn
        self._engine, self._session = engine, engine.cudnn
        self._spec, self._direction = spec, direction
        sizes = spec.input_shape, spec.weight_shape, spec.stride, spec.pad, spec.dilation
        kind = "deconvolution" if spec.transposed else "convolution"
        words = engine.precision, kind, direction.name.lower(), *map(format_shape, sizes)
        self.key = " ".join(words)
        self.choose()

    def choose(self) -> None:
        """The one that the engine's `algorithms` name, if they do and cuDNN offers it."""
        self.offer: Offer | None = None
        try:
            offers = self._session.offers(self._spec, self._direction)
            if wanted := self._engine.algorithms.get(self.key):
                offers = iter(sorted(offers, key=lambda offer: offer.name != wanted))
            self.offer = next(filter(self._is_usable, offers), None)
        except LibraryError as error:
            self.give_up(str(error))
            return
        if not self.offer:
            self.give_up("it offers no sound and deterministic algorithm")
        elif wanted and self.offer.name != wanted:
            log.warning("cuDNN lacks the algorithm that was timed fastest for %s", self.key)

    def fastest(self) -> str | None:
        """Times the first offers, on random values, and returns the name of the best."""
        distinct = {each.name: each for each in self._session.offers(self._spec, self._direction)}
        offers = filter(Offer.build, distinct.values())
        arrays = self._operands()
        timings = {offer: self._time(offer, arrays) for offer in islice(offers, _MOST_TIMED)}
        del arrays
        ranked = sorted(timings, key=timings.__getitem__)
        return next((offer.name for offer in ranked if self._is_usable(offer)), None)

    def give_up(self, reason: str) -> None:
        self.offer = None
        log.warning("im2col, which is slower than cuDNN, runs the %s: %s", self.key, reason)

    def _time(self, offer: Offer, arrays: dict[str, ndarray]) -> float:
        cuda = self._engine.xp.cuda
        start, stop = cuda.Event(), cuda.Event()
        try:
            self._run(offer, arrays)  # loads its kernels
            start.record()
            for _ in range(_TIMED_RUNS):
                self._run(offer, arrays)
        except (LibraryError, MemoryError):
            return math.inf
        stop.record()
        stop.synchronize()
        return cuda.get_elapsed_time(start, stop)

    def _is_usable(self, offer: Offer) -> bool:
        """Each engine is checked once for each kind of filter, whatever the images' size."""
        if not offer.build():
            return False
        kind = dataclasses.replace(self._spec, input_shape=(0, self._spec.input_shape[1]))
        key, verdicts = (kind, self._direction, offer.number), self._engine.verdicts
        if key not in verdicts:
            try:
                verdicts[key] = self._agrees_with_im2col(offer)
            except LibraryError as error:
                log.warning("cuDNN's %s is passed over for the %s: %s", offer.name, self.key, error)
                return False
            finally:
                self._engine.trim()
            if not verdicts[key]:
                log.warning("cuDNN's %s disagrees with im2col in the %s", offer.name, self.key)
        return verdicts[key]

    def _agrees_with_im2col(self, offer: Offer) -> bool:
        spec, engine, direction = self._spec, self._engine, self._direction
        arrays, result = self._operands(), direction.roles[-1]
        self._run(offer, arrays)
        found = arrays[result]
        arrays[result] = self._noise(found.shape, "expected")
        plain = arrays | {"w": engine.zeros(arrays["w"].size).reshape(spec.weight_shape)}
        engine.copy(arrays["w"], plain["w"])
        UnfoldedConvolution(spec, engine).compute(result, **plain)
        engine.copy(plain["w"], arrays["w"])
        products = math.prod((*spec.output_shape, *spec.weight_shape[1:]))
        overlap = math.prod(spec.stride) if direction is Pass.INPUT else 1
        deviation = math.sqrt(overlap * products / found.size) / 3
        tolerance, differs = _TOLERANCES[engine.precision] * deviation, engine.zeros(1, np.int32)
        compared = found, arrays[result]
        engine.kernels.each("flag_differences", found.size, tolerance, *compared, differs)
        return not engine.to_host(differs)[0]

    def _run(self, offer: Offer, arrays: dict[str, Any]) -> None:
        workspace = self._engine.scratch("work", offer.workspace, np.uint8)
        offer.run(workspace, [arrays[role] for role in self._direction.roles])

    def _operands(self) -> dict[str, ndarray]:
        return {role: self._noise(shape, role) for role, shape in shapes_of(self._spec).items()}

    def _noise(self, shape: Shape, name: str) -> ndarray:
        engine = self._engine
        memory = engine.zeros(math.prod(shape), engine.activation_dtype)
        engine.kernels.each("noise", memory.size, zlib.crc32(name.encode()), memory)
        return Layout.CHANNELS_LAST.view(memory, shape)


def choice_for(engine: CudaEngine, spec: ConvolutionSpec, direction: Pass) -> Choice:
    """The latest are kept, since images of changing size come back to earlier shapes."""
    key, choices = (spec, direction), engine.choices
    choices[key] = choices.pop(key, None) or Choice(engine, spec, direction)
    if len(choices) > _MOST_KEPT:
        del choices[next(iter(choices))]
    return choices[key]
