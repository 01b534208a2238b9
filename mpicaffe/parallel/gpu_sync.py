"""Buckets that are summed and updated on a second stream, while backward goes on on the first."""

import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from mpicaffe.core.parameters import ParameterSpace, Span
from mpicaffe.core.trace import Trace
from mpicaffe.parallel.gpu_transports import Transport
from mpicaffe.parallel.mpi_sync import MpiSync
from mpicaffe.solvers.sync import OnSummed


class GpuSync(MpiSync):
    """With NCCL, neither thread waits for the device: they only put its work in order."""

    _sends_statistics_early = False  # they are on the device

    def __init__(self, transport: Transport, trace: Trace) -> None:
        super().__init__(transport.world, trace)
        self._transport, self._engine = transport, transport.engine
        self._cuda = self._engine.xp.cuda
        self.description = transport.description
        self._stream = self._cuda.Stream(non_blocking=True, priority=-1)
        self._computed: dict[int, Any] = {}  # an event for each bucket, by its start
        self._all_computed, self._all_exchanged = self._event(), self._event()

    def broadcast(self, array: np.ndarray) -> None:
        if isinstance(array, np.ndarray):
            super().broadcast(array)
        else:
            self._engine.activate()
            self._transport.broadcast(array)

    def submit(self, span: Span) -> None:
        if bucket := self._completed_by.get(span.parameters[-1]):
            if bucket.start not in self._computed:
                self._computed[bucket.start] = self._event()
            self._computed[bucket.start].record()
            super().submit(span)

    def add_up(self, bucket: Span, on_summed: OnSummed | None) -> None:
        """On the reduce-and-update thread."""
        with self._after(self._computed[bucket.start]):
            self._transport.add_up(self._space.gradients[bucket.start : bucket.stop])
            if on_summed:
                on_summed(bucket, None)

    def finish(self, figures: Sequence[float]) -> list[float]:
        self._thread.drain()
        self._all_computed.record()
        with self._after(self._all_computed):
            if len(statistics := self._space.statistics):
                self._transport.add_up(statistics)
                statistics /= self.ranks
            self._all_exchanged.record()
        # Past this, every rank has asked for its part, so no wait for the device is endless.
        message = np.array([*figures, 0], np.float64)
        self._world.add_up(message)
        self._cuda.get_current_stream().wait_event(self._all_exchanged)
        return (message[:-1] / self.ranks).tolist()

    def complete_history(self) -> None:
        pass

    def _create_exchange(self, space: ParameterSpace, *, divisible: bool) -> "GpuSync":
        return weakref.proxy(self)  # no cycle, so that a dropped solver frees its memory at once

    def _event(self) -> Any:
        return self._cuda.Event(disable_timing=True)

    @contextmanager
    def _after(self, event: Any) -> Iterator[None]:
        self._engine.activate()
        self._stream.wait_event(event)
        with self._stream:
            yield
