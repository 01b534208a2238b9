"""The reduce-and-update thread, which works through the buckets while backward goes on."""

import threading
from collections.abc import Sequence
from queue import SimpleQueue
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from mpicaffe.core.parameters import ParameterSpace, Span
from mpicaffe.core.trace import Trace
from mpicaffe.log import log
from mpicaffe.parallel.buckets import plan_buckets
from mpicaffe.parallel.exchange import Exchange, choose_exchange
from mpicaffe.solvers.sync import Sync

if TYPE_CHECKING:
    from mpicaffe.parallel.communicator import Communicator

T = TypeVar("T")


class MpiSync(Sync):
    def __init__(self, world: "Communicator", trace: Trace, *, halved: bool = False) -> None:
        """`halved` sends gradients as bfloat16."""
        self._halved = halved
        self._trace = trace
        self._world = world
        self.rank, self.ranks = world.rank, world.ranks
        self._full_buckets: SimpleQueue[Span | None] = SimpleQueue()  # None ends an iteration
        self._failures: SimpleQueue[BaseException | None] = SimpleQueue()

    def share(self, value: T) -> T:
        return self._world.share(value)

    def gather(self, value: T) -> list[T]:
        with self._trace.span("wait", "exchange"):
            return self._world.gather(value)

    def broadcast(self, array: np.ndarray) -> None:
        self._world.broadcast(array)

    def attach(self, space: ParameterSpace, buckets: int, *, divisible: bool) -> None:
        self._space = space
        self._exchange = self._create_exchange(space, divisible=divisible)
        planned = plan_buckets(list(space.spans.values()), buckets)
        self._completed_by = {bucket.parameters[-1]: bucket for bucket in planned}
        sizes = ", ".join(str(bucket.stop - bucket.start) for bucket in planned)
        log.info(
            "Reducing gradients in %d bucket(s) of %s values, by %s",
            *(len(planned), sizes, self._exchange.description),
        )
        threading.Thread(target=self._serve, name="reduce and update", daemon=True).start()

    def submit(self, span: Span) -> None:
        if bucket := self._completed_by.get(span.parameters[-1]):
            self._full_buckets.put(bucket)

    def ends_bucket(self, span: Span) -> bool:
        return span.parameters[-1] in self._completed_by

    def finish(self, figures: Sequence[float]) -> list[float]:
        self._drain()
        # This also keeps every rank from its next forward until all updates are in.
        # In float64, statistics that all ranks agree on come back unchanged.
        statistics = self._space.statistics
        message = np.concatenate([statistics, figures], dtype=np.float64)
        self._world.add_up(message)
        message /= self.ranks
        statistics[...] = message[: len(statistics)]
        return message[len(statistics) :].tolist()

    def complete_history(self) -> None:
        with self._trace.span("wait", "snapshot"):
            self._exchange.complete_history()

    def _create_exchange(self, space: ParameterSpace, *, divisible: bool) -> Exchange:
        return choose_exchange(self._world, space, divisible=divisible, halved=self._halved)

    def _drain(self) -> None:
        self._full_buckets.put(None)
        if failure := self._failures.get():
            raise failure

    def _serve(self) -> None:
        try:
            with np.errstate(all="ignore"):
                while True:
                    while bucket := self._full_buckets.get():
                        with self._trace.span("exchange", f"{bucket.stop - bucket.start} values"):
                            self._exchange.add_up(bucket, self._on_summed)
                    self._failures.put(None)
        except BaseException as error:
            self._failures.put(error)
