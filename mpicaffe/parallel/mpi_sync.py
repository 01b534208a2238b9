"""The reduce-and-update thread, which works through the buckets while backward goes on."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from queue import SimpleQueue
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from mpicaffe.core.parameters import ParameterSpace, Span
from mpicaffe.log import log
from mpicaffe.parallel.buckets import plan_buckets
from mpicaffe.solvers.sync import OnSummed, Sync

if TYPE_CHECKING:
    from mpicaffe.parallel.communicator import Communicator

T = TypeVar("T")


@dataclass
class _Begin:
    figures: Sequence[float]
    on_summed: OnSummed | None


class MpiSync(Sync):
    def __init__(self, communicator: "Communicator") -> None:
        self._communicator = communicator
        self.rank, self.ranks = communicator.rank, communicator.ranks
        self._work: SimpleQueue[_Begin | Span | None] = SimpleQueue()  # None ends an iteration
        self._results: SimpleQueue[list[float] | BaseException] = SimpleQueue()

    def share(self, value: T) -> T:
        return self._communicator.share(value)

    def gather(self, value: T) -> list[T]:
        return self._communicator.gather(value)

    def broadcast(self, array: np.ndarray) -> None:
        self._communicator.broadcast(array)

    def attach(self, space: ParameterSpace, buckets: int) -> None:
        self._space = space
        planned = plan_buckets(list(space.spans.values()), buckets)
        self._completed_by = {bucket.parameters[-1]: bucket for bucket in planned}
        sizes = ", ".join(str(bucket.stop - bucket.start) for bucket in planned)
        log.info("Reducing gradients in %d bucket(s) of %s values", len(planned), sizes)
        threading.Thread(target=self._serve, name="reduce and update", daemon=True).start()

    def begin(self, figures: Sequence[float], on_summed: OnSummed | None) -> None:
        self._work.put(_Begin(figures, on_summed))

    def submit(self, span: Span) -> None:
        self._work.put(span)

    def finish(self) -> list[float]:
        self._work.put(None)
        result = self._results.get()
        if isinstance(result, BaseException):
            raise result
        return result

    def _serve(self) -> None:
        try:
            with np.errstate(all="ignore"):
                while True:
                    self._results.put(self._exchange())
        except BaseException as error:
            self._results.put(error)

    def _exchange(self) -> list[float]:
        begin = self._work.get()
        assert isinstance(begin, _Begin)
        figures = self._average(begin.figures)
        while isinstance(span := self._work.get(), Span):
            bucket = self._completed_by.get(span.parameters[-1])
            if bucket:
                self._communicator.add_up(self._space.gradients[bucket.start : bucket.stop])
                if begin.on_summed:
                    begin.on_summed(bucket)
        return figures

    def _average(self, figures: Sequence[float]) -> list[float]:
        # In float64, statistics that all ranks agree on come back unchanged.
        statistics = self._space.statistics
        message = np.concatenate([statistics, figures], dtype=np.float64)
        self._communicator.add_up(message)
        message /= self.ranks
        statistics[...] = message[: len(statistics)]
        return message[len(statistics) :].tolist()
