"""The thread that writes a snapshot while training goes on, and then removes older ones."""

import os
import threading
import time
from contextlib import suppress

import numpy as np

from mpicaffe.errors import UserError
from mpicaffe.formats import snapshot_files
from mpicaffe.formats.contents import Snapshot, SolverState, Weights
from mpicaffe.formats.files import describe_os_error
from mpicaffe.log import log


class Diverged(UserError):
    """Unlike a full disk, this does not pass."""


class SnapshotWriter:
    """One snapshot is under way at a time, so training needs room for one copy."""

    def __init__(self) -> None:
        self.keep = 0  # how many of the job's snapshots; 0: all
        self.patience = 0  # how many writes in a row may fail before the job does
        self.earlier: list[int] = []  # the iterations of the job's snapshots on disk
        self.longest_seconds: float | None = None
        self._thread: threading.Thread | None = None
        self._error: BaseException | None = None  # the last write's
        self._failures = 0

    @property
    def is_busy(self) -> bool:
        return self._thread is not None and self._thread.is_alive()

    def start(self, snapshot: Snapshot, prefix: str) -> None:
        """Nothing may change the snapshot's arrays from now on."""
        assert not self.is_busy
        self._error = None
        self._thread = threading.Thread(target=self._work, args=(snapshot, prefix), name="snapshot")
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

    def _work(self, snapshot: Snapshot, prefix: str) -> None:
        began, iteration = time.monotonic(), snapshot.state.iteration
        try:
            assert snapshot.weights is not None
            _refuse_non_finite(snapshot.weights, snapshot.state)
            with suppress(OSError):  # the write says why
                os.makedirs(os.path.dirname(prefix), exist_ok=True)
            snapshot_files.write_snapshot(snapshot.path, snapshot.state, snapshot.weights)
        except BaseException as error:
            self._failures += 1
            self._error = error
            if self._is_bearable(error):
                log.warning("%s; the earlier snapshots are kept", error)
            return
        self._failures = 0
        self.longest_seconds = max(self.longest_seconds or 0, time.monotonic() - began)
        self.earlier = sorted({*self.earlier, iteration})
        if self.keep:
            self._prune(prefix, iteration, hdf5=snapshot.path.endswith(".h5"))

    def _prune(self, prefix: str, newest: int, *, hdf5: bool) -> None:
        for iteration in [n for n in self.earlier if n <= newest][: -self.keep]:
            try:
                # The state goes first, so that none is ever without its weights.
                for path in reversed(snapshot_files.paths(prefix, iteration, hdf5=hdf5)):
                    with suppress(FileNotFoundError):
                        os.remove(path)
                        log.info("Removed the older snapshot file %s", path)
                self.earlier.remove(iteration)
            except OSError as error:
                log.warning("%s: cannot be removed: %s", error.filename, describe_os_error(error))


def _refuse_non_finite(weights: Weights, state: SolverState) -> None:
    for layer in reversed(weights.layers):
        if not all(np.isfinite(array).all() for array in layer.blobs.values()):
            raise Diverged(
                f'training diverged: layer "{layer.name}" has non-finite parameters at iteration '
                f"{state.iteration}, so {state.weights_path} is not written"
            )
