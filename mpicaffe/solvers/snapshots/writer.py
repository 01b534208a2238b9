"""The thread that writes a snapshot while training goes on, and then removes older ones."""

import copy
import os
import threading
import time
from contextlib import suppress

import numpy as np

from mpicaffe.errors import UserError
from mpicaffe.formats.contents import Snapshot, SolverState, Weights
from mpicaffe.log import log
from mpicaffe.solvers.snapshots.runs import Run


class Diverged(UserError):
    """Unlike a full disk, this does not pass."""


class SnapshotWriter:
    """One snapshot is under way at a time, so training needs room for one copy."""

    def __init__(self) -> None:
        self.keep = 0  # how many of the run's snapshots; 0: all
        self.patience = 0  # how many writes in a row may fail before the job does
        self.run = Run()
        self.longest_seconds: float | None = None
        self._thread: threading.Thread | None = None
        self._error: BaseException | None = None  # the last write's
        self._failures = 0

    @property
    def is_busy(self) -> bool:
        return self._thread is not None and self._thread.is_alive()

    def start(self, snapshot: Snapshot, prefix: str, *, also_binary: bool) -> None:
        """Nothing may change the snapshot's arrays from now on."""
        assert not self.is_busy
        self._error = None
        self._thread = threading.Thread(
            target=self._work, args=(snapshot, prefix, also_binary), name="snapshot"
        )
        self._thread.start()

    def join(self) -> None:
        if self._thread:
            self._thread.join()

    def check(self, *, patient: bool) -> None:
        """Raise the last write's error, unless a later snapshot may yet make up for it."""
        error = self._error
        if error and not (patient and self._is_bearable(error)):
            self._error = None
            raise error

    def _is_bearable(self, error: BaseException) -> bool:
        return type(error) is UserError and self._failures <= self.patience

    def _work(self, snapshot: Snapshot, prefix: str, also_binary: bool) -> None:
        began = time.monotonic()
        try:
            assert snapshot.weights is not None
            _refuse_non_finite(snapshot.weights, snapshot.state)
            with suppress(OSError):  # the write says why
                os.makedirs(os.path.dirname(prefix), exist_ok=True)
            self.run.write(prefix, snapshot, also_binary=also_binary)
        except BaseException as error:
            self._failures += 1
            # A copy, because the error's traceback would keep the snapshot in memory.
            self._error = copy.copy(error) if isinstance(error, UserError) else error
            if self._is_bearable(error):
                log.warning("%s; the earlier snapshots are kept", str(error))
            return
        self._failures = 0
        self.longest_seconds = max(self.longest_seconds or 0, time.monotonic() - began)
        if self.keep:
            self.run.prune(prefix, self.keep)


def _refuse_non_finite(weights: Weights, state: SolverState) -> None:
    for layer in reversed(weights.layers):
        extremes = [(array.min(initial=0), array.max(initial=0)) for array in layer.blobs.values()]
        if not np.isfinite(extremes).all():
            raise Diverged(
                f'training diverged: layer "{layer.name}" has non-finite parameters at iteration '
                f"{state.iteration}, so {state.weights_path} is not written"
            )
