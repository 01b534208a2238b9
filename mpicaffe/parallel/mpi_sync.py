"""The reduce-and-update thread, which works through the buckets while backward goes on."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from mpicaffe.core.parameters import ParameterSpace, Span
from mpicaffe.core.trace import Trace
from mpicaffe.log import log
from mpicaffe.parallel.buckets import plan_buckets
from mpicaffe.parallel.exchange import Exchange, choose_exchange
from mpicaffe.parallel.task_thread import TaskThread
from mpicaffe.solvers.sync import Sync

if TYPE_CHECKING:
    from mpicaffe.parallel.communicator import Communicator

T = TypeVar("T")


class MpiSync(Sync):
    _sends_statistics_early = True  # forward has settled them, so backward can hide them too

    def __init__(self, world: "Communicator", trace: Trace, *, halved: bool = False) -> None:
        """`halved` sends gradients as bfloat16."""
        self._halved = halved
        self._trace = trace
        self._world = world
        self.rank, self.ranks = world.rank, world.ranks
        self._before_statistics: Span | None = None  # the bucket that they follow, if early
        self._early_statistics: np.ndarray | None = None

    def share(self, value: T) -> T:
        return self._world.share(value)

    def gather(self, value: T) -> list[T]:
        with self._trace.span("wait", "exchange"):
            return self._world.gather(value)

    def broadcast(self, array: np.ndarray) -> None:
        self._world.broadcast(array)

    def attach(
        self, space: ParameterSpace, work: Mapping[int, int], buckets: int, *, divisible: bool
    ) -> None:
        self._space = space
        self._exchange = self._create_exchange(space, divisible=divisible)
        planned = plan_buckets(space.spans, self.share(work), buckets)  # ranks' shapes may differ
        self._completed_by = {bucket.parameters[-1]: bucket for bucket in planned}
        if self._sends_statistics_early and len(space.statistics) and len(planned) > 1:
            self._before_statistics = planned[0]
            self._aside = self._world.duplicate()  # a user's layer may use the world in backward
        sizes = ", ".join(str(bucket.stop - bucket.start) for bucket in planned)
        log.info(
            "Reducing gradients in %d bucket(s) of %s values, by %s",
            *(len(planned), sizes, self._exchange.description),
        )
        self._thread = TaskThread("reduce and update")

    def submit(self, span: Span) -> None:
        if bucket := self._completed_by.get(span.parameters[-1]):
            self._thread.submit(partial(self._send, bucket))

    def ends_bucket(self, span: Span) -> bool:
        return span.parameters[-1] in self._completed_by

    def finish(self, figures: Sequence[float]) -> list[float]:
        self._thread.drain()
        # This also keeps every rank from its next forward until all updates are in.
        statistics = self._space.statistics
        if self._early_statistics is not None:
            statistics[...], self._early_statistics = self._early_statistics, None
            return _average(self._world, figures).tolist()
        message = _average(self._world, statistics, figures)
        statistics[...] = message[: len(statistics)]
        return message[len(statistics) :].tolist()

    def complete_history(self) -> None:
        with self._trace.span("wait", "snapshot"):
            self._exchange.complete_history()

    def _create_exchange(self, space: ParameterSpace, *, divisible: bool) -> Exchange:
        return choose_exchange(self._world, space, divisible=divisible, halved=self._halved)

    def _send(self, bucket: Span) -> None:
        with self._trace.span("exchange", f"{bucket.stop - bucket.start} values"):
            self._exchange.add_up(bucket, self._on_summed)
            if bucket is self._before_statistics:
                self._early_statistics = _average(self._aside, self._space.statistics)


def _average(group: "Communicator", *parts: np.ndarray | Sequence[float]) -> np.ndarray:
    """In float64, so that statistics that all ranks agree on come back unchanged."""
    message = np.concatenate(parts, dtype=np.float64)
    group.add_up(message)
    message /= group.ranks
    return message
