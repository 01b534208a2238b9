"""The state that a recurrent layer carries into a batch whose sequences began in the last one."""

from collections.abc import Sequence

import numpy as np

from mpicaffe.core.blob import Blob
from mpicaffe.engines.base import ErrorTemplate
from mpicaffe.layers.base import Layer
from mpicaffe.layers.needs import LayerState


class CarriedState(LayerState):
    """The second bottom marks the steps that go on. A snapshot saves `Layer.carried_state`."""

    def __init__(self, layer: Layer) -> None:
        self._layer = layer

    def foresee(self, bottom: Sequence[Blob]) -> None:
        first_step = self._layer.engine.to_host(bottom[1].values.read()[:1])
        self.is_needed |= bool(first_step.any())

    def forbid(self, bottom: Sequence[Blob]) -> None:
        first_step, param = bottom[1].values.read()[:1], self._layer.param
        template = ErrorTemplate(
            "a batch begins with the marker ",
            ", so a sequence goes on from the batch before, which another rank has. Several GPUs "
            "cannot train on that: make each batch hold whole sequences, or use one process",
            f'layer "{param.name}" ({param.type})',
        )
        self._layer.engine.refuse(first_step != 0, first_step, template)

    def hand_over(self) -> list[np.ndarray]:
        return [self._layer.engine.to_host(array).copy() for array in self._layer.carried_state()]

    def take_over(self, handed: list[np.ndarray]) -> None:
        for target, array in zip(self._layer.carried_state(), handed, strict=True):
            # As in one process, another number of streams starts them all from zero.
            target[...] = self._layer.engine.from_host(array) if array.shape == target.shape else 0
