"""Devices, memory, streams and graphs. Vector clocks find the missing waits.

Work runs at once, unless a collective holds up its stream. Then a thread runs it in order, and
waits for that stream, freeing memory and exit all wait for the thread.
"""

import bisect
import itertools
import os
import threading
import weakref
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np

_GUARD, _POISON = 256, 0xFF  # all ones is a NaN in every float type
_lock = threading.RLock()


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        self.status = status
        super().__init__(f"cudaError {status}")


class OutOfMemoryError(MemoryError):
    pass


class Machine:
    def __init__(self):
        self.reset()

    def reset(self):
        self.gpus, self.busy, self.major, self.driver = 2, (), 9, 13000
        self.largest_allocation = 2**40
        self.missing = ()  # of "cudnn", "cublas" and "nccl"
        self.cudnn_quirk = None  # see cudnn.py
        self.cudnn_engines = []  # the numbers of those that have run
        self.milliseconds = 0.0  # which only cuDNN's work takes
        self.nccl_fails_on = ()  # ranks
        self.thread_order = 1  # or -1
        self.counts = Counter()  # of the main thread's waits, allocations, launches and graphs

    def visible(self):
        listed = os.environ.get("CUDA_VISIBLE_DEVICES")
        every = range(self.gpus)
        return list(every) if listed is None else [int(n) for n in listed.split(",") if n]

    def count(self, what):
        self.counts[what] += threading.current_thread() is threading.main_thread()


class _PerThread(threading.local):
    device, pool = 0, None

    def __init__(self):
        self.streams = []


machine, local = Machine(), _PerThread()
_host_clock = Counter()  # for each stream, how much of its work the host knows to be done


class Allocation:
    _starts, _by_start = [], {}

    def __init__(self, size):
        if size > machine.largest_allocation:
            raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes.")
        machine.count("allocations")
        raw = np.full(size + 3 * _GUARD, _POISON, np.uint8)
        start = -raw.ctypes.data % _GUARD + _GUARD
        self.bytes, self._guards = raw[start : start + size], (raw[:start], raw[start + size :])
        self.start, self.device = raw.ctypes.data + start, local.device
        self.history = {}  # stream -> (first byte, last byte, written) -> when
        if local.pool is not None:
            local.pool.allocations.append(self)
        with _lock:
            if self.start not in self._by_start:
                bisect.insort(self._starts, self.start)
            self._by_start[self.start] = weakref.ref(self)

    @classmethod
    def holding(cls, address):
        with _lock:
            for index in reversed(range(bisect.bisect(cls._starts, address))):
                if found := cls._by_start[cls._starts[index]]():
                    assert address <= found.start + len(found.bytes), "not a device address"
                    return found
        raise AssertionError("not a device address")

    def check_guards(self):
        assert all(guard.min() == _POISON for guard in self._guards), "a write out of bounds"


class MemoryPool:
    def __init__(self):
        self.allocations = []

    def malloc(self, size):
        raise NotImplementedError("only for using_allocator")

    def free_all_blocks(self):
        assert not current_stream().is_capturing(), "cudaFree while capturing"
        for stream in list(Stream._by_pointer.values()):
            _finish(stream._backlog)

    def total_bytes(self):
        living = (reference() for reference in list(Allocation._by_start.values()))
        return sum(len(allocation.bytes) for allocation in living if allocation)


@contextmanager
def using_allocator(allocator=None):
    previous, local.pool = local.pool, allocator.__self__
    try:
        yield
    finally:
        local.pool = previous


class Event:
    def __init__(self, block=False, disable_timing=False):
        self._clock, self._backlog = Counter(), None

    def record(self, stream=None):
        stream = stream or current_stream()
        assert not stream.is_capturing(), "an event inside a graph"
        self._backlog = stream._backlog
        with _lock:
            self._clock, self._time = stream._clock | _host_clock, machine.milliseconds

    def synchronize(self):
        _finish(self._backlog)
        _host_learns(self._clock)


class Stream:
    _numbers = itertools.count()
    _by_pointer = weakref.WeakValueDictionary()  # noqa: RUF012

    def __init__(self, non_blocking=False, priority=None):
        self.ptr = next(self._numbers)
        assert non_blocking or not self.ptr, "a blocking stream waits for the default one"
        self._by_pointer[self.ptr] = self
        self._clock, self._captured, self._spoiled = Counter(), None, False
        self._thread = ThreadPoolExecutor(1, "stand-in GPU")
        self._backlog = None  # the future of its last work

    def __enter__(self):
        local.streams.append(self)
        return self

    def __exit__(self, *error):
        local.streams.pop()

    def synchronize(self):
        self._refuse_in_capture()
        _finish(self._backlog)
        _host_learns(self._clock)

    def wait_event(self, event):
        self._refuse_in_capture()
        _finish(event._backlog)  # stricter than a GPU, where the host would go on
        with _lock:
            self._clock |= event._clock

    def is_capturing(self):
        return self._captured is not None

    def begin_capture(self):
        if not self.ptr:
            raise RuntimeError("cannot capture on the default (legacy) stream")
        self._captured, self._spoiled = [], False

    def end_capture(self):
        captured, self._captured = self._captured, None
        if captured is None or self._spoiled:
            raise CUDARuntimeError(901)
        return Graph(captured)

    def _refuse_in_capture(self):
        if self.is_capturing():
            self._spoiled = True
            raise CUDARuntimeError(900)

    def _submit(self, work, reads=(), writes=()):
        """`reads` and `writes` are arrays. `work` must not keep them alive."""
        uses = [
            (weakref.ref(array._allocation), *np.lib.array_utils.byte_bounds(array._view), written)
            for written, arrays in enumerate((reads, writes))
            for array in arrays
            if array.size
        ]
        if self.is_capturing():
            self._captured.append((work, uses))
        else:
            machine.count("launches")
            self._run(work, uses)

    def _submit_collective(self, exchange, array):
        self._defer(exchange)
        self._submit(lambda: None, [], [array])

    def _is_behind(self):
        return bool(self._backlog and (not self._backlog.done() or self._backlog.exception()))

    def _defer(self, work):
        earlier = self._backlog
        self._backlog = self._thread.submit(lambda: (_finish(earlier), work()))

    def _run(self, work, uses):
        def run():
            with _lock, np.errstate(all="ignore"):
                work()
                for allocation, (*_, written) in zip(allocations, uses, strict=True):
                    if written:
                        allocation.check_guards()

        allocations = [reference() for reference, *_ in uses]  # as a pool would, it keeps them
        with _lock:
            self._clock |= _host_clock
            self._clock[self.ptr] += 1
            for allocation, (_, *use) in zip(allocations, uses, strict=True):
                assert allocation, "a graph uses memory that has been freed"
                assert allocation.device == local.device, "an array of another device"
                self._check_order(allocation.history, *use)
                allocation.history.setdefault(self.ptr, {})[tuple(use)] = self._clock[self.ptr]
        if self._is_behind():
            self._defer(run)
        else:
            run()

    def _check_order(self, history, first, stop, written):
        for stream, earlier in history.items():
            if stream != self.ptr:
                for (other_first, other_stop, other_written), when in earlier.items():
                    clash = (written or other_written) and first < other_stop and other_first < stop
                    assert not clash or when <= self._clock[stream], "a race between two streams"


class Graph:
    def __init__(self, nodes):
        self._nodes = nodes

    def launch(self, stream=None):
        stream = stream or current_stream()
        stream._refuse_in_capture()
        machine.count("graphs")
        for work, uses in self._nodes:
            stream._run(work, uses)


_default_stream = Stream()


def current_stream():
    return local.streams[-1] if local.streams else _default_stream


def stream_at(pointer):
    return Stream._by_pointer[pointer or 0]


def _finish(backlog):
    if backlog:
        backlog.result()


def _host_learns(clock):
    with _lock:
        if clock[0] == _default_stream._clock[0] > _host_clock[0]:
            machine.count("waits")  # the computing stream has run dry
        _host_clock.update(clock - _host_clock)
