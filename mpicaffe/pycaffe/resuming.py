"""A script's solver under `--resume`. The script itself starts again from its first line."""

import os
from contextlib import suppress
from pathlib import Path

import numpy as np

from mpicaffe.errors import require
from mpicaffe.formats.contents import Snapshot
from mpicaffe.formats.files import replacing
from mpicaffe.layers.inputs import Input
from mpicaffe.layers.memory_data import MemoryData
from mpicaffe.log import log
from mpicaffe.net import Net
from mpicaffe.pycaffe.passes import publish
from mpicaffe.pycaffe.sharing import SharedBlobs
from mpicaffe.solvers import Solver

_FEED_BY_ITER = (
    "start its loop at solver.iter, and choose each batch by that number, as with "
    "numpy.random.default_rng([seed, solver.iter])"
)


class Resumption:
    """Where a solver goes on from, and where the script's loop, which counts anew, must end."""

    def __init__(
        self, solver: Solver, shared: SharedBlobs, snapshot: Snapshot | None, *, is_resumed: bool
    ) -> None:
        """Rank 0 gives the snapshot."""
        self._solver, self._snapshot, self._is_resumed = solver, snapshot, is_resumed
        self._net, self._shared = solver.net, shared
        self._weights: list[np.ndarray] = []  # the snapshot's, until the script begins to train
        self._has_begun = self._is_by_hand = self._knows_iter = self._has_told = False
        self._asked = 0  # iterations that this run of the script has asked for
        self._end = solver.param.max_iter
        self._arrays: list[object] | None = None
        self._statistics: tuple[int, np.ndarray] | None = None  # BatchNorm's, with their iteration
        self._inputs = [node for node in solver.net.nodes if isinstance(node.layer, Input)]
        self._memories = [n.layer for n in solver.net.nodes if isinstance(n.layer, MemoryData)]
        if is_resumed:
            if snapshot:
                log.info("Resuming from %s", snapshot.path)
            solver.snapshots.go_on_from(snapshot, is_own=True)
            self._weights = [self._net.space.values.copy(), self._net.space.statistics.copy()]
            self._statistics = solver.iter, self._weights[1]
        ended = _read_end(solver.param.snapshot_prefix) if snapshot else None
        self._had_ended = solver.communicator.broadcast(ended == solver.iter)

    @property
    def outranks_restore(self) -> bool:
        """Whether to ignore the script's `restore`, which only says where a first run starts."""
        return bool(self._weights)

    def before_use(self) -> None:
        """Undo the script's initialisation, whenever it uses the weights before it trains."""
        if not self._weights:
            return
        space = self._net.space
        self._net.context.engine.activate()
        with self._shared.in_own_storage():
            with space.overwriting():
                space.values[...], space.statistics[...] = self._weights
            publish(parameter.blob for parameter in space.parameters)

    def before_backward(self, net: Net) -> None:
        """A backward pass by hand begins the training, and its forward pass was the first."""
        if net is self._net:
            self._weights, self._snapshot, self._is_by_hand = [], None, True

    def note_iter_read(self) -> None:
        self._knows_iter |= not (self._has_begun or self._is_by_hand)
        self.before_use()

    def begin_solving(self) -> None:
        self._begin()
        self._asked = max(self._asked, self._solver.param.max_iter)
        self._check_feeding(has_callbacks=True)  # nothing else could feed it

    def allow(self, iterations: int, *, has_callbacks: bool) -> int:
        """How many of the iterations that the script asks for are still to be made."""
        self._begin()
        solver, end = self._solver, self._end
        is_beyond = self._asked >= end  # as an unbroken run would be by now
        self._asked += iterations
        if self._knows_iter and not end:
            end = solver.iter + iterations
        elif is_beyond:
            require(
                not self._knows_iter or solver.iter < end,
                f"under --resume the solver ends at max_iter, {end}, but the script goes on; "
                "set max_iter to the iteration at which its loop ends",
            )
            end = max(end, self._asked)
        allowed = max(0, min(iterations, end - solver.iter))
        if allowed:
            self._check_feeding(has_callbacks=has_callbacks)
        if allowed < iterations and not self._has_told:
            self._has_told = True
            log.info("Under --resume the solver goes no further than iteration %d", end)
        return allowed

    def hold_statistics(self) -> None:
        """After `apply_update`: undo what forward passes beyond the end did to BatchNorm."""
        space, iteration = self._net.space, self._solver.iter
        if self._statistics and self._statistics[0] == iteration:
            space.claim()
            space.statistics[...] = self._statistics[1]
            space.publish()
        elif iteration >= self._end:
            self._statistics = iteration, space.statistics.copy()

    def note_end(self) -> None:
        """After the last snapshot of a script that is done with this solver."""
        solver = self._solver
        if self._is_resumed and not self._knows_iter and 0 < self._asked < self._end:
            log.warning(
                "The resumed script has asked for %d iterations, and has ended at "
                "%d; if its loop counts from 0, set max_iter to where an unbroken run ends",
                *(self._asked, solver.iter),
            )
        if solver.communicator.rank == 0 and self._asked and solver.iter < solver.param.max_iter:
            with replacing(str(_end_file(solver.param.snapshot_prefix))) as partial:
                Path(partial).write_text(f"{solver.iter}\n")

    def _begin(self) -> None:
        if self._has_begun:
            return
        solver, self._has_begun = self._solver, True
        self._knows_iter = any(solver.communicator.all_gather(self._knows_iter))
        if self._had_ended and not self._knows_iter:
            self._end = solver.iter
        if self._weights and self._net.forwards:  # the snapshot counts those batches already
            solver.snapshots.go_on_from(self._snapshot, is_own=True)
        self.before_use()
        self._weights, self._snapshot = [], None

    def _check_feeding(self, *, has_callbacks: bool) -> None:
        """A loop that counts from 0 would train on its first batches again."""
        if not (self._inputs or self._memories):
            return
        before, self._arrays = self._arrays, [layer.source for layer in self._memories]
        is_refilled = any(a is not b for a, b in zip(before or (), self._arrays, strict=False))
        if not (self._inputs or is_refilled):
            return
        self._inputs, self._memories, self._arrays = [], [], None
        require(
            self._knows_iter or has_callbacks or not self._is_resumed,
            "the script feeds the net itself, and would train on its first batches again; "
            + _FEED_BY_ITER,
        )
        log.warning("The script feeds the net, which no snapshot records: %s", _FEED_BY_ITER)


def _end_file(prefix: str) -> Path:
    """The file that holds the iteration at which a script has ended before max_iter."""
    return Path(os.path.dirname(prefix), f".{os.path.basename(prefix)}.ended")


def _read_end(prefix: str) -> int | None:
    with suppress(OSError, ValueError):
        return int(_end_file(prefix).read_text())
    return None
