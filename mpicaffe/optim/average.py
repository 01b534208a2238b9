"""An exponential moving average of the weights, which tests and weights files get."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from mpicaffe.core.parameters import Span
from mpicaffe.core.storage import Storage
from mpicaffe.engines.operations import AverageSpec
from mpicaffe.errors import require
from mpicaffe.formats.schema import SolverParameter
from mpicaffe.log import log
from mpicaffe.net import Net

_STALE = 0.05  # a share of the first weights in the last average that deserves a warning


def check_average(param: SolverParameter) -> None:
    require(0 <= param.ema_decay < 1, "ema_decay must be at least 0 and below 1")
    if param.max_iter > 1 and (share := param.ema_decay ** (param.max_iter - 1)) > _STALE:
        log.warning(
            "With ema_decay %g, the first iteration's weights are still %.0f%% of the average "
            "at max_iter: lower it",
            *(param.ema_decay, 100 * share),
        )


class WeightAverage:
    """Of the learned parameters and the running statistics. It starts as a copy after the first
    update. Whichever rank updates a weight also averages it, so the average is shared and
    sharded as the history is. Every rank has all statistics, and its own average of them.
    """

    def __init__(self, decay: float, net: Net) -> None:
        self._space, self._engine = net.space, net.context.engine
        self._op = self._engine.prepare(AverageSpec(decay))
        self._space.average = self._engine.zeros(len(self._space.gradients))
        self._statistics = self._engine.zeros(len(self._space.statistics))
        self.has_begun = False

    def follow(self, span: Span) -> None:
        """After the update of that part of the space."""
        part = slice(span.start, span.stop)
        self._advance(self._space.average[part], self._space.values[part])

    def end_iteration(self) -> None:
        """After the ranks have averaged their statistics."""
        self._advance(self._statistics, self._space.statistics)
        self.has_begun = True

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        return self._space.average, self._statistics

    def take_present_values(self) -> None:
        space = self._space
        space.average[...] = space.values[: len(space.average)]
        self._statistics[...] = space.statistics

    @contextmanager
    def used_by(self, nets: Sequence[Net]) -> Iterator[None]:
        """Meanwhile those nets' layers read the average. No weight is copied."""
        stand_ins = self._storages() if self.has_begun else {}
        blobs = (blob for net in nets for node in net.nodes for blob in node.layer.blobs)
        replaced = {blob: blob.values for blob in blobs if blob.values in stand_ins}
        for blob, own in replaced.items():
            blob.values = stand_ins[own]
        try:
            yield
        finally:
            for blob, own in replaced.items():
                blob.values = own
            for storage in stand_ins.values():
                storage.forget_derived()  # the average will change without them

    def _advance(self, average: np.ndarray, values: np.ndarray) -> None:
        if not self.has_begun:
            average[...] = values
        elif len(values):
            self._op.apply(average, values)

    def _storages(self) -> dict[Storage, Storage]:
        """For each averaged parameter's storage, one that holds its average."""
        space, storages = self._space, {}
        statistics = self._statistics.copy()  # a test's BatchNorm may add to them
        for parameter in space.parameters:
            if parameter.has_gradient or parameter.is_statistic:
                own = parameter.blob.values
                storages[own] = storage = type(own)(self._engine)
                storage.resize(own.shape)
                storage.live_in(space.part_of(parameter, space.average, statistics))
                storage.may_change = own.may_change
        return storages
