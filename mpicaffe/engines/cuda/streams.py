"""Work beside the computing stream: batches on their way in, and recorded graphs."""

import gc
import itertools
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np

from mpicaffe.engines.base import Engine, Uploader


class DeviceUploader(Uploader):
    """Copies on a stream of its own. Only the prefetch thread waits, and it sleeps meanwhile."""

    def __init__(self, engine: Engine) -> None:
        engine.activate()
        self._engine, cuda = engine, engine.xp.cuda
        self._stream = cuda.Stream(non_blocking=True)
        self._released, self._arrived = (
            cuda.Event(block=True, disable_timing=True) for _ in range(2)
        )
        self._targets: tuple[Any, ...] = ()

    def send(self, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
        self._engine.activate()
        kinds = [(array.shape, array.dtype) for array in arrays]
        if kinds != [(target.shape, target.dtype) for target in self._targets]:
            self._targets = tuple(self._engine.xp.empty(*kind) for kind in kinds)
            self.release()  # the pool's memory may still be in use on the computing stream
        self._released.synchronize()
        for array, target in zip(arrays, self._targets, strict=True):
            target.set(array, self._stream)
        self._arrived.record(self._stream)
        self._arrived.synchronize()
        return self._targets

    def release(self) -> None:
        self._released.record()


class Throttle:
    """Keeps the host within a few iterations of the device, which never runs out of work."""

    def __init__(self, engine: Engine) -> None:
        create = engine.xp.cuda.Event
        self._marks = itertools.cycle([create(block=True, disable_timing=True) for _ in range(2)])

    def wait(self) -> None:
        """At the start of an iteration: sleep until the one three before it has ended."""
        mark = next(self._marks)
        mark.synchronize()
        mark.record()


class Recorder:
    """Captures CUDA graphs, and owns the memory that they use besides the blobs'."""

    def __init__(self, engine: Engine, stream: Any, scratch: list[Any]) -> None:
        self._cuda, self._stream = engine.xp.cuda, stream
        # A graph writes to its temporaries long after CuPy has taken them back.
        self._pool = self._cuda.MemoryPool()
        self._scratch = scratch  # the engine may outgrow and drop these
        self._scope = ExitStack()

    def start(self) -> None:
        """From now on this thread's work is recorded, and not run."""
        self._stream.begin_capture()
        if gc.isenabled():  # freeing an earlier net's graphs and memory would wait for the device
            gc.disable()
            self._scope.callback(gc.enable)
        self._scope.enter_context(self._stream)
        self._scope.enter_context(self._cuda.using_allocator(self._pool.malloc))

    def stop(self) -> Any:
        """Returns the graph, whose `launch()` runs the work on the current stream."""
        self._scope.close()
        return self._stream.end_capture()

    def abandon(self) -> None:
        with suppress(RuntimeError):  # a capture that has gone wrong says so again as it ends
            self.stop()
