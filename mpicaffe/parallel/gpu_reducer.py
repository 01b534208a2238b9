"""Buckets that are summed and updated on a second stream, while backward goes on on the first."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from mpicaffe.core.context import Context
from mpicaffe.core.parameters import ParameterSpace, Span
from mpicaffe.parallel.exchange import AllReduce
from mpicaffe.parallel.mpi_reducer import MpiReducer, average


class GpuReducer(MpiReducer):
    """With NCCL, neither thread waits for the device: they only put its work in order."""

    def __init__(self, context: Context, space: ParameterSpace, buckets: Sequence[Span]) -> None:
        assert context.transport
        self._all_reduce, self._engine = context.transport.all_reduce, context.engine
        exchange = AllReduce(space, self._all_reduce, context.transport.description)
        super().__init__(context, space, buckets, exchange)
        self._cuda = self._engine.xp.cuda
        self._stream = self._cuda.Stream(non_blocking=True, priority=-1)
        event = partial(self._cuda.Event, disable_timing=True)
        self._computed = {bucket.start: event() for bucket in buckets}
        self._all_computed, self._all_exchanged = event(), event()

    def finish(self, figures: Sequence[float]) -> list[float]:
        self._drain()
        self._all_computed.record()
        with self._after(self._all_computed):
            if len(statistics := self._space.statistics):
                with self._trace.span("wait", "exchange"):
                    self._all_reduce(statistics)
                statistics /= self._world.ranks
            self._all_exchanged.record()
        # Past this, every rank has asked for its part, so no wait for the device is endless.
        means = average(self._world, figures, [0])[:-1]
        self._cuda.get_current_stream().wait_event(self._all_exchanged)
        return means.tolist()

    def _start(self, bucket: Span) -> None:
        self._computed[bucket.start].record()
        super()._start(bucket)

    def _reduce(self, bucket: Span) -> None:
        with self._after(self._computed[bucket.start]):
            super()._reduce(bucket)

    @contextmanager
    def _after(self, event: object) -> Iterator[None]:
        self._engine.activate()
        self._stream.wait_event(event)
        with self._stream:
            yield
