"""Following a training job: its speed in the log, and its figures in files."""

import math
import time
from collections import deque
from contextlib import suppress

from mpicaffe.formats.files import describe_os_error, writing
from mpicaffe.log import log
from mpicaffe.solvers import Solver
from mpicaffe.solvers.evaluators import Evaluation
from mpicaffe.solvers.observer import Observer
from mpicaffe.tools.event_file import EventFile
from mpicaffe.tools.metrics_file import MetricsFile, Report
from mpicaffe.tools.progress import ProgressBar, format_duration

_Sink = MetricsFile | EventFile
_LINE_SECONDS = 60  # the longest silence in a batch log
_SPEED_SECONDS = 10  # about how far back the speed looks


def monitor(solver: Solver, *, metrics: str = "", tensorboard: str = "") -> None:
    """Have rank 0 show the progress of `solve`, and write to the file and the folder named."""
    if solver.communicator.rank == 0:
        meter = _Meter(solver)
        solver.observers += [meter, _Progress(solver, meter)]
        solver.observers += recorders(solver, metrics=metrics, tensorboard=tensorboard)


def recorders(solver: Solver, *, metrics: str, tensorboard: str) -> list[Observer]:
    """The observers that write to the file and the folder, between `on_solve` and `on_solved`."""
    if solver.communicator.rank or not (metrics or tensorboard):
        return []
    if not solver.param.display:
        log.warning("The solver has no display interval, so only its tests are recorded")
    meter, sinks = _Meter(solver), ((metrics, MetricsFile), (tensorboard, EventFile))
    return [meter, *(_Recorder(solver, meter, path, kind) for path, kind in sinks if path)]


class _Meter(Observer):
    """The epoch, the speed and the time left. The first iteration warms up, and is not timed."""

    def __init__(self, solver: Solver) -> None:
        self._solver = solver

    def on_solve(self) -> None:
        solver = self._solver
        self._first = solver.iter
        self._batch = self._records = self._position = 0
        layer = next(iter(solver.net.data_layers.values()), None)
        if layer is not None:
            self._batch = layer.batch_size * solver.communicator.ranks * solver.param.iter_size
            self._records, self._position = len(layer.source), layer.position
        self._timed, self._busy = 0, 0.0  # iterations, and their seconds without tests or snapshots
        self._marks = deque([(0, 0.0)], maxlen=_SPEED_SECONDS)

    def on_start(self) -> None:
        self._started = time.monotonic()

    def on_end(self) -> None:
        self._ended = time.monotonic()
        self._timed = self._solver.iter - self._first - 1
        if not self._timed:
            self._warm_at = self._ended
            return
        if self._busy - self._marks[-1][1] >= 1:
            self._marks.append((self._timed - 1, self._busy))
        self._busy += self._ended - self._started

    @property
    def epoch(self) -> float | None:
        consumed = self._position + (self._solver.iter - self._first) * self._batch
        return consumed / self._records if self._records else None

    @property
    def images_per_second(self) -> float | None:
        iterations, seconds = self._marks[0]
        if not (self._batch and self._busy > seconds):
            return None
        return self._batch * (self._timed - iterations) / (self._busy - seconds)

    @property
    def seconds_left(self) -> float | None:
        if not self._timed:
            return None
        remaining = self._solver.param.max_iter - self._solver.iter
        return remaining * (self._ended - self._warm_at) / self._timed


class _Progress(Observer):
    def __init__(self, solver: Solver, meter: _Meter) -> None:
        self._solver, self._meter = solver, meter
        self._bar: ProgressBar | None = None

    def on_solve(self) -> None:
        # A launcher forwards output by the line, even where it gives the rank a terminal.
        alone = self._solver.communicator.ranks == 1
        total = self._solver.param.max_iter
        self._bar = ProgressBar(total, self._describe, _LINE_SECONDS, bar=alone)

    def on_display(self, evaluation: Evaluation, smoothed_loss: float, rate: float) -> None:
        if self._bar and self._meter.seconds_left is not None:
            self._bar.update(self._solver.iter, at_once=True)

    def on_end(self) -> None:
        if self._bar:
            self._bar.update(self._solver.iter)

    def on_solved(self) -> None:
        if self._bar:
            self._bar.close()

    def _describe(self) -> str:
        meter = self._meter
        epoch, speed, left = meter.epoch, meter.images_per_second, meter.seconds_left
        parts = [
            "" if epoch is None else f", epoch {epoch:.2f}",
            "" if speed is None else f", {speed:.{0 if speed >= 100 else 1}f} images/s",
            "" if left is None else f", {format_duration(left)} left",
        ]
        return "".join(parts)


class _Recorder(Observer):
    def __init__(self, solver: Solver, meter: _Meter, path: str, kind: type[_Sink]) -> None:
        self._solver, self._meter, self._path, self._kind = solver, meter, path, kind
        self._sink: _Sink | None = None

    def on_solve(self) -> None:
        with writing(self._path):
            self._sink = self._kind(self._path, self._solver.iter)

    def on_display(self, evaluation: Evaluation, smoothed_loss: float, rate: float) -> None:
        speed = self._meter.images_per_second
        figures = {"loss": smoothed_loss, "lr": rate, "images_per_second": speed}
        self._record("train", evaluation, figures)

    def on_test(self, net_index: int, evaluation: Evaluation) -> None:
        figures = {"net": net_index, "loss": evaluation.loss}
        self._record("test", evaluation, figures)

    def on_solved(self) -> None:
        if self._sink:
            with suppress(OSError):  # only after a failed write, which has been reported
                self._sink.close()
        self._sink = None

    def _record(self, phase: str, evaluation: Evaluation, figures: Report) -> None:
        if not self._sink:
            return
        report: Report = {"phase": phase, "iteration": self._solver.iter}
        figures = {"epoch": self._meter.epoch} | figures
        report |= {name: _finite(value) for name, value in figures.items()}
        report |= {"losses": {}, "outputs": {}, "time": round(time.time(), 3)}
        for name, values in evaluation.scores.items():
            means = [_finite(value) for value in values.tolist()]
            kind = "losses" if evaluation.loss_weights.get(name) else "outputs"
            report[kind][name] = means[0] if len(means) == 1 else means
        try:
            self._sink.write(report)
        except OSError as error:
            reason = describe_os_error(error)
            log.warning("%s: cannot be written: %s; training goes on without", self._path, reason)
            self.on_solved()


def _finite(value: float | None) -> float | None:
    """JSON has no NaN."""
    return value if value is not None and math.isfinite(value) else None
