"""ShuffleNet's shuffle, which takes one channel from each group in turn."""

from dataclasses import dataclass

from numpy import ndarray

from mpicaffe.engines.base import Operation, Spec
from mpicaffe.engines.layout import Layout


@dataclass(frozen=True)
class ShuffleSpec(Spec["Shuffle"]):
    channels: int
    groups: int
    layout: Layout  # of all arrays


class Shuffle(Operation[ShuffleSpec]):
    def forward(self, x: ndarray, y: ndarray) -> None:
        for grouped, dealt in self._pairs(x, y):
            self.engine.convert(grouped, dealt)

    def backward(self, dy: ndarray, dx: ndarray) -> None:
        for grouped, dealt in self._pairs(dx, dy):
            self.engine.convert(dealt, grouped)

    def _pairs(self, x: ndarray, y: ndarray) -> list[tuple[ndarray, ndarray]]:
        groups, size = self.spec.groups, self.spec.channels // self.spec.groups
        if self.engine.on_device:
            grouped = x.reshape(len(x), groups, size, *x.shape[2:]).swapaxes(1, 2)
            return [(grouped, y.reshape(grouped.shape))]
        # One copy for each group has longer runs in memory than a single transposition.
        return [(x[:, i * size : (i + 1) * size], y[:, i::groups]) for i in range(groups)]


ShuffleSpec.register("reference", Shuffle)
