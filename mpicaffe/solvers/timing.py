"""Where each rank's time goes: data, compute, waiting for the others, and snapshots."""

import statistics
import time
from collections.abc import Sequence
from typing import NamedTuple

from mpicaffe.core.trace import Trace
from mpicaffe.log import log
from mpicaffe.parallel.signals import Action
from mpicaffe.solvers.observer import Observer
from mpicaffe.solvers.solver import Solver

_NOTABLE = 0.2  # the share of the time above which a cause is named
_SHORTEST_JUDGED = 1.0  # seconds


class Times(NamedTuple):
    """Seconds on one rank."""

    data: float
    compute: float
    waiting: float
    snapshots: float


class TimeReport(Observer):
    """Logs the time since the last report, on request and at the end. Every rank needs one."""

    def __init__(self, solver: Solver, trace: Trace) -> None:
        nets = solver.net, *solver.test_nets
        sources = [node.name for net in nets for node in net.nodes if not node.bottom]
        self._solver, self._communicator = solver, solver.communicator
        self._stopwatches = (
            trace.watch("forward", sources),
            trace.watch("wait", ["exchange"]),
            trace.watch("wait", ["snapshot"]),
        )
        self._first = solver.iter + 1  # the first iteration warms up, and is not timed

    def on_end(self) -> None:
        if self._solver.iter == self._first:
            self._restart()
        elif self._solver.iter == self._solver.param.max_iter:
            self._show()

    def on_request(self, request: Action) -> None:
        if request & (Action.REPORT | Action.STOP):
            self._show()

    def _restart(self) -> None:
        self._first, self._began = self._solver.iter, time.perf_counter()
        for stopwatch in self._stopwatches:
            stopwatch.seconds = 0

    def _show(self) -> None:
        iteration = self._solver.iter
        if iteration <= self._first:
            return
        data, waiting, snapshots = (stopwatch.seconds for stopwatch in self._stopwatches)
        total = time.perf_counter() - self._began
        own = Times(data, total - data - waiting - snapshots, waiting, snapshots)
        ranks = self._communicator.all_gather(own)
        log.info("Time in iterations %d to %d, %.3g s:", self._first, iteration - 1, total)
        for place, times in zip(self._communicator.places, ranks, strict=True):
            shares = (f"{name} {part / sum(times):.0%}" for name, part in times._asdict().items())
            log.info("    %s: %s", place, ", ".join(shares))
        for finding in findings(ranks, self._communicator.places):
            log.warning("%s", finding)
        self._restart()


def findings(ranks: Sequence[Times], places: Sequence[str]) -> list[str]:
    """What holds the job up, if anything stands out."""
    total = sum(ranks[0])
    if total < _SHORTEST_JUDGED:
        return []
    data, compute, waiting, snapshots = (
        [part / total for part in parts] for parts in zip(*ranks, strict=True)
    )
    found = []
    if max(data) > _NOTABLE:
        found.append(
            f"Slow data: {places[data.index(max(data))]} spends {max(data):.0%} of the time in its "
            "data layers; check its disk, or make the records cheaper to decode"
        )
    usual = statistics.median_low(compute)
    if max(compute) - usual > _NOTABLE:
        found.append(
            f"Straggler: {places[compute.index(max(compute))]} computes for {max(compute):.0%} "
            f"of the time, and the median rank for {usual:.0%}"
        )
    if max(snapshots) > _NOTABLE:
        found.append(
            f"Slow snapshots: training waits {max(snapshots):.0%} of the time for the disk of "
            f"{places[0]}; write them less often"
        )
    if min(waiting) > 2 * _NOTABLE:
        found.append(
            f"Slow exchange: every rank waits at least {min(waiting):.0%} of the time; "
            "give each rank a core of its own, or a larger batch_size or iter_size"
        )
    return found
