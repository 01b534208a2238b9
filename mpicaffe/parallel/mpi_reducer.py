"""The reduce-and-update thread, which works through the buckets while backward goes on."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from mpicaffe.core.communicator import Communicator
from mpicaffe.core.context import Context
from mpicaffe.core.parameters import ParameterSpace, Span
from mpicaffe.log import log
from mpicaffe.parallel.exchange import Exchange
from mpicaffe.parallel.reducer import Reducer
from mpicaffe.parallel.task_thread import TaskThread


class MpiReducer(Reducer):
    def __init__(
        self, context: Context, space: ParameterSpace, buckets: Sequence[Span], exchange: Exchange
    ) -> None:
        super().__init__(space, buckets)
        self._world, self._trace, self._exchange = context.communicator, context.trace, exchange
        self._background = self._world.background
        # Forward has settled BatchNorm's statistics, so they can travel behind the first bucket.
        is_early = len(space.statistics) and len(buckets) > 1 and not context.engine.on_device
        self._before_statistics = buckets[0] if is_early else None
        self._early_statistics: np.ndarray | None = None
        sizes = ", ".join(str(bucket.stop - bucket.start) for bucket in buckets)
        log.info(
            "Reducing gradients in %d bucket(s) of %s values, by %s",
            *(len(buckets), sizes, exchange.description),
        )
        self._thread = TaskThread("reduce and update")

    def starts_exchange(self, span: Span) -> bool:
        return span.parameters[-1] in self._completed_by

    def finish(self, figures: Sequence[float]) -> list[float]:
        self._drain()
        # This all-reduce also keeps every rank from its next forward until all updates are in.
        statistics = self._space.statistics
        if self._early_statistics is not None:
            statistics[...], self._early_statistics = self._early_statistics, None
            return average(self._world, figures).tolist()
        message = average(self._world, statistics, figures)
        statistics[...] = message[: len(statistics)]
        return message[len(statistics) :].tolist()

    def gather(self, arrays: Sequence[np.ndarray]) -> None:
        with self._trace.span("wait", "exchange"):
            self._exchange.gather(arrays)

    def _start(self, bucket: Span) -> None:
        self._thread.submit(partial(self._reduce, bucket))

    def _drain(self) -> None:
        with self._trace.span("wait", "exchange"):
            self._thread.drain()

    def _reduce(self, bucket: Span) -> None:
        with self._trace.span("exchange", f"{bucket.stop - bucket.start} values"):
            self._exchange.reduce(bucket, self._on_summed)
            if bucket is self._before_statistics:
                self._early_statistics = average(self._background, self._space.statistics)


def average(group: Communicator, *parts: np.ndarray | Sequence[float]) -> np.ndarray:
    """In float64, so that statistics that all ranks agree on come back unchanged."""
    message = np.concatenate(parts, dtype=np.float64)
    group.all_reduce(message)
    message /= group.ranks
    return message
