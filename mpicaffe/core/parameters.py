"""All of a net's parameters in one array, and all of their gradients in another."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from mpicaffe.core.blob import Blob
from mpicaffe.core.storage import Storage
from mpicaffe.engines.base import Engine
from mpicaffe.engines.layout import ALIGNMENT


@dataclass(eq=False)
class Parameter:
    """One parameter blob, however many layers share it."""

    blob: Blob
    layer_index: int  # of its first user, whose backward is the last to touch it
    lr_mult: float
    decay_mult: float
    has_gradient: bool = False
    is_statistic: bool = False  # written by forward, and so different on each rank
    offset: int = 0

    @property
    def span(self) -> slice:
        return slice(self.offset, self.offset + self.blob.count)


@dataclass(frozen=True)
class Span:
    """A range of the gradient buffer, and the parameters that may overlap it."""

    start: int
    stop: int
    parameters: tuple[Parameter, ...]

    @classmethod
    def joining(cls, spans: Sequence["Span"]) -> "Span":
        parameters = tuple(parameter for span in spans for parameter in span.parameters)
        return cls(spans[0].start, spans[-1].stop, parameters)

    def learned_parts(self) -> Iterator[tuple[Parameter, slice]]:
        """Each parameter that has a learning rate, with the part of it that lies in this range."""
        for parameter in self.parameters:
            whole = parameter.span
            part = slice(max(whole.start, self.start), min(whole.stop, self.stop))
            if parameter.lr_mult and part.start < part.stop:
                yield parameter, part


class ParameterSpace:
    """Parameters with gradients come first, in the order in which backward finishes them.

    Frozen weights follow. Running statistics, which differ between ranks, have an array of their
    own. Each parameter starts on a cache line.
    """

    def __init__(self, parameters: Sequence[Parameter], engine: Engine) -> None:
        self.parameters = list(parameters)  # in Caffe's order, which snapshots keep
        self._alignment = ALIGNMENT // engine.dtype.itemsize
        self._size = 0
        by_layer: dict[int, list[Parameter]] = {}
        for parameter in reversed(parameters):
            if parameter.has_gradient:
                by_layer.setdefault(parameter.layer_index, []).append(parameter)
        self.spans = {layer: self._place(owned) for layer, owned in by_layer.items()}
        gradient_size = self._size
        learned = (parameter for span in self.spans.values() for parameter in span.parameters)
        self.learned = Span(0, gradient_size, tuple(learned))
        others = [parameter for parameter in parameters if not parameter.has_gradient]
        frozen = self._place([parameter for parameter in others if not parameter.is_statistic])
        self._place([parameter for parameter in others if parameter.is_statistic])

        self._engine = engine
        self.values = engine.zeros(frozen.stop)
        self.statistics = engine.zeros(self._size - frozen.stop)
        self.gradients = engine.zeros(gradient_size)
        self.history: list[np.ndarray] = []  # the solver's, with room for every parameter
        self.average = engine.zeros(0)  # of the learned weights, if the solver keeps one
        for parameter in parameters:
            if not parameter.blob.values.is_cleared:
                self._home(parameter)[...] = parameter.blob.values.read().reshape(-1)
        self._settle()
        self._learned = [parameter.blob.values for parameter in self.learned.parameters]
        for parameter in parameters:
            parameter.blob.values.may_change = engine.on_device

    def add_history(self, count: int) -> None:
        self.history += [self._engine.zeros(self._size) for _ in range(count)]

    def relocate(
        self, values: np.ndarray, gradients: np.ndarray, history: list[np.ndarray]
    ) -> None:
        """Use these arrays from now on. `values` must hold the present ones."""
        self.values, self.gradients, self.history = values, gradients, history
        self._settle()

    def clear_gradients(self) -> None:
        for parameter in self.parameters:
            parameter.blob.grads.clear()

    def mirrored(self) -> list[Storage]:
        """The values and gradients of which a user has a host copy, on a device."""
        if not self._engine.is_mirrored:
            return []
        blobs = (parameter.blob for parameter in self.parameters)
        return [side for blob in blobs for side in (blob.values, blob.grads) if side.is_mirrored]

    def claim(self) -> None:
        """Before work on the flat arrays: take in what users have written to their copies."""
        for storage in self.mirrored():
            storage.modify()

    def publish(self) -> None:
        """After that work: bring the users' copies up to date."""
        for storage in self.mirrored():
            storage.publish()

    @contextmanager
    def overwriting(self) -> Iterator[None]:
        """Around a write to the flat `values` or `statistics` that is no update."""
        self.claim()
        for parameter in self.parameters:
            parameter.blob.values.forget_derived()
        yield
        self.publish()

    @contextmanager
    def updating(self) -> Iterator[None]:
        """Meanwhile any thread or rank may update the learned weights."""
        still = [storage for storage in self._learned if not storage.may_change]
        for storage in still:
            storage.may_change = True
            storage.forget_derived()
        try:
            yield
        finally:
            for storage in still:
                storage.may_change = False

    def history_blobs(self) -> list[np.ndarray]:
        """Views in Caffe's order: all first histories, then all second."""
        return [
            history[parameter.span].reshape(parameter.blob.shape)
            for history in self.history
            for parameter in self.parameters
        ]

    def part_of(
        self, parameter: Parameter, values: np.ndarray, statistics: np.ndarray
    ) -> np.ndarray:
        """The parameter's place in two arrays that are laid out as this space's."""
        start = parameter.offset - len(self.values)
        if start < 0:
            return values[parameter.span]
        return statistics[start : start + parameter.blob.count]

    def _home(self, parameter: Parameter) -> np.ndarray:
        return self.part_of(parameter, self.values, self.statistics)

    def _settle(self) -> None:
        for parameter in self.parameters:
            parameter.blob.values.live_in(self._home(parameter))
            if parameter.has_gradient:
                parameter.blob.grads.live_in(self.gradients[parameter.span])

    def _place(self, parameters: list[Parameter]) -> Span:
        start = self._size
        for parameter in parameters:
            parameter.offset = self._size
            self._size += -(-parameter.blob.count // self._alignment) * self._alignment
        return Span(start, self._size, tuple(parameters))
