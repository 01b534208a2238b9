"""What scripts for several GPUs call. Here the solver exchanges gradients by itself."""

import secrets
import time
from typing import Any

from mpicaffe.pycaffe.gpu_workers import take_over_workers


def has_nccl() -> bool:
    """False: a script cannot join processes of its own into a job. mpirun does that."""
    return False


class NCCL:
    """Accepted wherever pycaffe takes one. Its solver is already joined to the other ranks."""

    def __init__(self, solver: Any, uid: bytes | str) -> None:
        self._solver = solver

    @staticmethod
    def new_uid() -> bytes:
        uid = secrets.token_hex(16).encode()
        take_over_workers(uid)
        return uid

    def bcast(self) -> None:
        """Give every rank the weights of rank 0."""
        with self._solver._together("bcast()"):
            pass


class Timer:
    """A stopwatch."""

    def __init__(self) -> None:
        self._started: float | None = None
        self._seconds = 0.0

    def start(self) -> None:
        if self._started is None:
            self._started = time.perf_counter()

    def stop(self) -> None:
        if self._started is not None:
            self._seconds = time.perf_counter() - self._started
            self._started = None

    @property
    def ms(self) -> float:
        """The milliseconds of the latest run, which this ends."""
        self.stop()
        return 1000 * self._seconds
