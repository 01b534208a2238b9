"""The training loop."""

import enum
import math
from abc import ABCMeta
from collections.abc import Callable, Sequence
from typing import ClassVar

import numpy as np

from mpicaffe.core.context import Context
from mpicaffe.core.parameters import Span
from mpicaffe.core.registry import Registry
from mpicaffe.engines.reference.update import regularize
from mpicaffe.errors import UserError, located, require
from mpicaffe.formats.schema import SolverParameter
from mpicaffe.log import log
from mpicaffe.net import graph, report
from mpicaffe.solvers.display import Display
from mpicaffe.solvers.nets import build_nets
from mpicaffe.solvers.observer import Observer
from mpicaffe.solvers.schedule import Schedule
from mpicaffe.solvers.scoring import Score, score_round
from mpicaffe.solvers.snapshots import Snapshots
from mpicaffe.solvers.sync import Sync

SOLVERS: Registry[type["Solver"]] = Registry("solver type")
register_solver = SOLVERS.register


class Request(enum.Flag):
    """What a signal asks of the job."""

    NONE = 0
    SNAPSHOT = enum.auto()
    STOP = enum.auto()


def create_solver(
    param: SolverParameter, context: Context, sync: Sync | None = None, origin: str = "the solver"
) -> "Solver":
    with located(origin):
        solver_class = SOLVERS[param.type]
    return solver_class(param, context, sync or Sync(), origin)


class Solver(metaclass=ABCMeta):  # noqa: B024  (scripts' solvers register as its kind)
    """Public: `compute_update`, `history_size`, `param` and `iter`. See docs/extending.md."""

    history_size: ClassVar[int] = 1  # arrays of state for each parameter

    def __init__(self, param: SolverParameter, context: Context, sync: Sync, origin: str) -> None:
        self.param = param
        self.context = context
        self.sync = sync
        self.iter = 0
        self.observers: list[Observer] = []
        self.take_request: Callable[[], Request] = lambda: Request.NONE
        with located(origin):
            self._check_options()
            self.schedule = Schedule(param)
        self.net, self.test_nets = build_nets(param, context, origin)
        require(
            self.net.param.reduce_buckets > 0,
            f"{self.net.origin}: reduce_buckets must be at least 1",
        )
        space = self.net.space
        space.add_history(self.history_size)
        with located(origin):
            self.snapshots = Snapshots(self)
        self.snapshots.start_from(
            [path.strip() for entry in param.weights for path in entry.split(",")]
        )
        buckets = self.net.param.reduce_buckets if param.layer_wise_reduce else 1
        sync.attach(space, buckets, divisible=self._is_divisible())
        log.info("Solver scaffolding done.")

    def compute_update(
        self, gradient: np.ndarray, history: Sequence[np.ndarray], rate: float
    ) -> np.ndarray:
        """What to subtract from one parameter, given its mean gradient with weight decay."""
        raise NotImplementedError

    def solve(self) -> None:
        """Train up to `max_iter`, or until a stop is requested."""
        try:
            for observer in self.observers:
                observer.on_solve()
            self._solve()
        finally:
            for observer in self.observers:
                observer.on_solved()

    def _solve(self) -> None:
        param = self.param
        log.info("Solving %s", self.net.name)
        log.info("Learning Rate Policy: %s", param.lr_policy)
        stopped = self.step(param.max_iter - self.iter)
        if param.snapshot_after_train:
            self.snapshots.save()
        if stopped:
            log.info("Optimization stopped early.")
            return
        if self._is_due(param.display):
            self.net.debug_info = False
            self._display.record(self.sync.finish([self.net.forward()])[0])
            log.info("Iteration %d, loss = %g", self.iter, self._display.smoothed_loss)
        if self._is_due(param.test_interval):
            self.test_all()
        log.info("Optimization Done.")

    def step(self, iterations: int) -> bool:
        """Returns whether a stop request cut the run short."""
        param = self.param
        self._display = Display(param.average_loss, self.iter)
        for _ in range(iterations):
            if self._is_due(param.test_interval) and (self.iter or param.test_initialization):
                self.test_all()
            request = self._iterate()
            self.iter += 1
            for observer in self.observers:
                observer.on_end()
            if self._is_due(param.snapshot) or Request.SNAPSHOT in request:
                self.snapshots.save()
            if Request.STOP in request:
                return True
        return False

    def test_all(self) -> None:
        for index, net in enumerate(self.test_nets):
            log.info("Iteration %d, Testing net (#%d)", self.iter, index)
            score = score_round(net, self.sync)
            if self.param.test_compute_loss:
                log.info("Test loss: %g", score.mean_loss)
            for number, line in enumerate(score.lines(net)):
                log.info("    Test net output #%d: %s", number, line)
            for observer in self.observers:
                observer.on_test(index, score)

    def apply_update(self) -> None:
        """Average the gradients that the net holds over the ranks, and make one update."""
        self._rate = self.schedule.rate(self.iter)
        self.sync.begin(None)
        for span in self.net.space.spans.values():
            for parameter in span.parameters:
                parameter.blob.grads.read()  # an untouched gradient becomes zeros
            self.sync.submit(span)
        self.sync.finish([])
        self._update_all()
        self.iter += 1

    def _iterate(self) -> Request:
        param, net, sync = self.param, self.net, self.sync
        displaying = self._is_due(param.display)
        net.debug_info = displaying and (param.debug_info or net.param.debug_info)
        self._rate = self.schedule.rate(self.iter)
        net.space.clear_gradients()
        for observer in self.observers:
            observer.on_start()
        loss = 0.0
        for _ in range(param.iter_size - 1):
            loss += net.forward()
            net.backward()
        loss = (loss + net.forward()) / param.iter_size
        suspect = len(net.nodes) if math.isfinite(loss) else report.first_non_finite(net.nodes)

        # Clipping needs the whole gradient, and debug_info must see it before it is used up.
        overlap = param.layer_wise_reduce and not net.debug_info
        inspectors = [observer for observer in self.observers if observer.needs_gradients]
        update_early = param.clip_gradients < 0 and not inspectors
        sync.begin(self._update if update_early else None)
        held: list[Span] = []
        net.backward(sync.submit if overlap else held.append)
        for span in held:
            sync.submit(span)
        request = self.take_request()
        with self.context.trace.span("wait", "exchange"):
            loss, *votes = sync.finish([loss, *(float(kind in request) for kind in Request)])
        self._check_finite(loss, suspect)

        self._display.record(loss)
        if displaying:
            score = Score.total(sync.gather(Score.of(net, loss)))
            self._display.show(self.iter, param.display, net, score, self._rate)
            for observer in self.observers:
                observer.on_display(score, self._display.smoothed_loss, self._rate)
        for observer in inspectors:
            observer.on_gradients_ready()
        if not update_early:
            self._update_all()
        return Request(sum(kind.value for kind, vote in zip(Request, votes, strict=True) if vote))

    def _update_all(self) -> None:
        clip_factor = self._clip_factor()
        for span in self.net.space.spans.values():
            self._update(span, clip_factor)

    def _update(self, span: Span, clip_factor: float = 1.0) -> None:
        space = self.net.space
        scale = clip_factor / (self.sync.ranks * self.param.iter_size)
        for parameter in span.parameters:
            whole = parameter.span
            part = slice(max(whole.start, span.start), min(whole.stop, span.stop))
            if parameter.lr_mult and part.start < part.stop:
                arrays = space.values[part], space.gradients[part], [h[part] for h in space.history]
                decay = self.param.weight_decay * parameter.decay_mult
                with self.context.trace.span("update", self.net.nodes[parameter.layer_index].name):
                    self._update_parameter(*arrays, scale, decay, self._rate * parameter.lr_mult)

    def _update_parameter(
        self,
        weights: np.ndarray,
        gradient: np.ndarray,
        history: Sequence[np.ndarray],
        scale: float,
        decay: float,
        rate: float,
    ) -> None:
        l1 = self.param.regularization_type == "L1"
        regularize(self.context.engine.xp, weights, gradient, scale, decay, l1)
        gradient[...] = self.compute_update(gradient, history, rate)
        weights -= gradient

    def _is_divisible(self) -> bool:
        """A user's own update rule gets whole parameters."""
        return False

    def _clip_factor(self) -> float:
        limit = self.param.clip_gradients
        if limit < 0:
            return 1.0
        norm = self.context.engine.norm(self.net.space.gradients) / self.sync.ranks
        if not norm > limit:
            return 1.0
        log.info(
            "Gradient clipping: scaling down gradients (L2 norm %g > %g) by scale factor %g",
            *(norm, limit, limit / norm),
        )
        return limit / norm

    def _check_finite(self, loss: float, suspect: int) -> None:
        if math.isfinite(loss):
            return
        nodes = self.net.nodes
        first = min(self.sync.gather(suspect))
        where = f", first in {graph.describe(nodes[first].layer.param)}" if nodes[first:] else ""
        raise UserError(
            f"{self.net.origin}: training diverged: the loss is {loss} at iteration {self.iter}"
            f"{where}; try a lower base_lr"
        )

    def _is_due(self, interval: int) -> bool:
        return interval > 0 and self.iter % interval == 0

    def _check_options(self) -> None:
        param = self.param
        for field in ("iter_size", "average_loss"):
            require(getattr(param, field) >= 1, f"{field} must be at least 1")
        for field in ("max_iter", "display", "snapshot", "test_interval"):
            require(getattr(param, field) >= 0, f"{field} must not be negative")
        require(
            param.regularization_type in ("L1", "L2"),
            f'regularization_type must be "L1" or "L2", not "{param.regularization_type}"',
        )
