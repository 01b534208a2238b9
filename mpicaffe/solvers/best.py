"""Keeping the best snapshot, and stopping early.

A snapshot resumes before its iteration's test. So whatever a kill cuts short here is done again,
as long as the snapshot is written first, the best weights next, and their record last.
"""

import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from mpicaffe.formats.contents import Snapshot, Standing, Weights
from mpicaffe.formats.schema import SolverParameter
from mpicaffe.log import log
from mpicaffe.net import Net
from mpicaffe.net.weights import export_weights
from mpicaffe.optim.optimizer import Optimizer
from mpicaffe.solvers.criterion import find_criterion
from mpicaffe.solvers.evaluators import Evaluation
from mpicaffe.solvers.observer import Observer
from mpicaffe.solvers.snapshots import Snapshots, best_files
from mpicaffe.solvers.snapshots.best_files import BestRecord
from mpicaffe.solvers.snapshots.runs import set_best_aside


def has_ended(param: SolverParameter, snapshot: Snapshot) -> bool:
    """Whether the run that wrote this snapshot has nothing left to do. For rank 0."""
    iteration, resume = snapshot.state.iteration, snapshot.state.resume
    if iteration > param.max_iter or not param.keep_best:
        return iteration >= param.max_iter
    record, standing = best_files.read_record(param.snapshot_prefix), resume and resume.standing
    if not (record and standing and record.search == standing.search):
        return False
    if (record.output, record.last_test) != (param.keep_best, iteration):
        return False
    return iteration == param.max_iter or 0 < param.patience <= record.tests_without_gain


class BestKeeper(Observer):
    """All ranks make each call together, and go by rank 0's scores."""

    def __init__(
        self,
        param: SolverParameter,
        net: Net,
        test: Net,
        optimizer: Optimizer,
        snapshots: Snapshots,
    ) -> None:
        self._param, self._net, self._test = param, net, test
        self._snapshots, self._communicator = snapshots, net.context.communicator
        self._optimizer, self._prefix = optimizer, param.snapshot_prefix
        self._criterion = find_criterion(param, self._test.nodes)
        records = sum(len(layer.source) for layer in self._test.data_layers.values())
        self._goal = (
            f'the {"highest" if self._criterion.sign > 0 else "lowest"} "{param.keep_best}" of '
            f"test net #{param.best_test_net}" + f", on {records} records" * bool(records)
        )
        snapshots.standing = self._fresh_standing()
        self._value = math.nan  # the last test's
        self._judged: int | None = None  # its iteration, once the files are written
        log.info("Keeping the snapshot with %s", self._goal)

    @property
    def standing(self) -> Standing:
        standing = self._snapshots.standing
        if standing and standing.goal != self._goal:
            log.warning("The search for the best starts again: it was for %s", standing.goal)
        if not standing or standing.goal != self._goal:
            standing = self._snapshots.standing = self._fresh_standing()
        return standing

    @property
    def is_out_of_patience(self) -> bool:
        return 0 < self._param.patience <= self.standing.tests_without_gain

    def is_finished(self, iteration: int) -> bool:
        if iteration == self._param.max_iter:
            return self._judged == iteration or not iteration
        return iteration > self._param.max_iter or (
            self._judged == iteration and self.is_out_of_patience
        )

    @contextmanager
    def judging(self, iteration: int) -> Iterator[None]:
        """Around the tests of an iteration, within `Snapshots.holding_positions`."""
        self._net.space.claim()
        statistics = self._net.space.statistics.copy()
        yield
        if iteration:  # the weights of iteration 0 are no result of training
            self._judge(iteration, statistics)
            self._judged = iteration

    def on_test(self, net_index: int, evaluation: Evaluation) -> None:
        if net_index == self._param.best_test_net:
            self._value = self._criterion.read(evaluation)

    def on_solved(self) -> None:
        if not self._communicator.rank and (record := self._own_record()).value is not None:
            log.info(
                "The best %s is %g, at iteration %d; its weights are in %s",
                *(record.output, record.value, record.iteration, self._weights_path),
            )

    def _judge(self, iteration: int, statistics: np.ndarray) -> None:
        snapshots, value = self._snapshots, self._value
        is_root = self._communicator.rank == 0
        is_best = is_root and self._criterion.beats(value, self._own_record().value)
        value, is_best = self._communicator.broadcast((value, is_best))
        self._count(iteration, value)
        is_last = self.is_out_of_patience and self._param.snapshot_after_train
        has_snapshot = snapshots.is_up_to_date or snapshots.restored_iteration == iteration
        if (is_best or is_last) and not has_snapshot:
            with self._with_statistics(statistics):
                snapshots.save_in_background()
        if is_root:
            snapshots.writer.join()
            snapshots.writer.check(patient=True)
            self._write(iteration, value if is_best else None, not (has_snapshot or is_last))

    def _count(self, iteration: int, value: float) -> None:
        standing, param = self.standing, self._param
        if iteration > standing.last_test:  # or a resume has repeated the test
            standing = replace(standing, last_test=iteration)
            if self._criterion.beats(value, standing.value, param.min_delta):
                standing = replace(standing, value=value, tests_without_gain=0)
            else:
                standing = replace(standing, tests_without_gain=standing.tests_without_gain + 1)
        self._snapshots.standing = standing
        if param.patience and standing.tests_without_gain:
            log.info(
                "No gain in %s for %d test(s), with a patience of %d",
                *(param.keep_best, standing.tests_without_gain, param.patience),
            )

    def _write(self, iteration: int, best: float | None, is_extra: bool) -> None:
        prefix, writer = self._prefix, self._snapshots.writer
        former, waited = self._own_record(), self.standing.tests_without_gain
        record = replace(former, last_test=iteration, tests_without_gain=waited)
        if former != best_files.read_record(prefix):
            set_best_aside(prefix, best_files.all_paths(prefix))
        if best is None:
            best_files.write_record(prefix, record)
            return
        is_hdf5 = self._snapshots.is_hdf5
        set_best_aside(prefix, [best_files.weights_path(prefix, is_hdf5=not is_hdf5)])
        best_files.write_weights(prefix, self._tested_weights(), is_hdf5=is_hdf5)
        record = replace(record, value=best, iteration=iteration, is_extra=is_extra)
        best_files.write_record(prefix, record)
        log.info("The best %s so far is %g; wrote %s", record.output, best, self._weights_path)
        if writer.keep:
            writer.run.prune(prefix, writer.keep)
        elif former.is_extra and former.iteration:
            writer.run.remove(prefix, former.iteration)

    def _tested_weights(self) -> Weights:
        """With those of the layers that only the test net has."""
        trained = {node.name for node in self._net.nodes}
        others = [n for n in self._test.nodes if n.layer.blobs and n.name not in trained]
        with self._optimizer.averaged([self._net, self._test]):
            return export_weights(self._net.name, [*self._net.nodes, *others])

    def _fresh_standing(self) -> Standing:
        """A rerun that is killed before its first snapshot has to find the same name again."""
        origin = f"{self._snapshots.writer.run.name} {self._goal}"
        return Standing(f"{zlib.crc32(origin.encode()):08x}", self._goal)

    def _own_record(self) -> BestRecord:
        record, search = best_files.read_record(self._prefix), self.standing.search
        is_own = record and record.search == search
        return record if record and is_own else BestRecord(search, self._param.keep_best)

    @property
    def _weights_path(self) -> str:
        return best_files.weights_path(self._prefix, is_hdf5=self._snapshots.is_hdf5)

    @contextmanager
    def _with_statistics(self, statistics: np.ndarray) -> Iterator[None]:
        """A test net that updates BatchNorm's statistics will do so again after a resume."""
        space = self._net.space
        space.claim()
        present = space.statistics.copy()
        space.statistics[...] = statistics
        space.publish()
        try:
            yield
        finally:
            space.statistics[...] = present
            space.publish()
