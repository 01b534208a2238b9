"""The training loop."""

from abc import ABCMeta
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from mpicaffe.core.context import Context
from mpicaffe.core.parameters import Span
from mpicaffe.core.registry import Registry
from mpicaffe.engines.reference.update import regularize
from mpicaffe.errors import located, require
from mpicaffe.formats import prototxt
from mpicaffe.formats.schema import SolverParameter
from mpicaffe.log import log
from mpicaffe.net import report
from mpicaffe.net.backward import backward_work
from mpicaffe.net.places import in_net
from mpicaffe.solvers import readiness
from mpicaffe.solvers.agreement import require_same_model
from mpicaffe.solvers.clipping import Clipper
from mpicaffe.solvers.display import Display
from mpicaffe.solvers.divergence import DivergenceCheck
from mpicaffe.solvers.evaluators import MeanOutputs, create_evaluator, read_outputs
from mpicaffe.solvers.nets import build_nets
from mpicaffe.solvers.observer import Observer
from mpicaffe.solvers.on_device import MOST_UNREAD, DevicePasses
from mpicaffe.solvers.requests import Request, Requests
from mpicaffe.solvers.schedule import Schedule
from mpicaffe.solvers.snapshots import Snapshots
from mpicaffe.solvers.state import TrainingState
from mpicaffe.solvers.sync import Sync
from mpicaffe.solvers.testing import run_test

if TYPE_CHECKING:
    from mpicaffe.engines.cuda.update import LossScale

SOLVERS: Registry[type["Solver"]] = Registry("solver type")
register_solver = SOLVERS.register


class _StopRequested(Exception):
    """Leaves the loop, or a test within it, on all ranks together."""


def create_solver(
    param: SolverParameter, context: Context, sync: Sync | None = None, origin: str = "the solver"
) -> "Solver":
    with located(origin if param.type in SOLVERS else prototxt.place(origin, "type")):
        solver_class = SOLVERS[param.type]
    return solver_class(param, context, sync or Sync(), origin)


class Solver(metaclass=ABCMeta):  # noqa: B024  (scripts' solvers register as its kind)
    """Public: `compute_update`, `history_size`, `param` and `iter`. See docs/extending.md."""

    history_size: ClassVar[int] = 1  # arrays of state for each parameter

    def __init__(self, param: SolverParameter, context: Context, sync: Sync, origin: str) -> None:
        self.param = param
        self.context = context
        self.sync = sync
        self.observers: list[Observer] = []
        self.requests = Requests(sync)
        self._is_checked = False
        with located(origin):
            self.check_options(param)
            self.schedule = Schedule(param)
        self.net, self.test_nets = build_nets(param, context, origin)
        require(
            self.net.param.reduce_buckets > 0,
            f"{self.net.origin}: reduce_buckets must be at least 1",
        )
        require_same_model(param, [self.net, *self.test_nets], sync)
        with located(origin):
            self._evaluators = [create_evaluator(net, param) for net in self.test_nets]
        self._divergence = DivergenceCheck(self.net, sync)
        space = self.net.space
        space.add_history(self.history_size)
        self._clipper = Clipper(param, context.engine, sync.ranks, MOST_UNREAD)
        nets = [self.net, *self.test_nets]
        self._state = TrainingState(param, nets, self.schedule, self._clipper)
        with located(origin):
            self.snapshots = Snapshots(self._state, sync)
        self.snapshots.start_from(param.weights)
        buckets = self.net.param.reduce_buckets if param.layer_wise_reduce else 1
        sync.attach(space, backward_work(self.net.nodes), buckets, divisible=self._is_divisible())
        self._device = DevicePasses(self.net, sync, param) if context.engine.on_device else None
        self._state.loss_scale = self._loss_scale
        log.info("Solver scaffolding done.")

    @property
    def iter(self) -> int:
        return self._state.iteration

    @iter.setter
    def iter(self, iteration: int) -> None:
        self._state.iteration = iteration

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
            log.info("Solving %s", self.net.name)
            log.info("Learning Rate Policy: %s", self.param.lr_policy)
            if self.iter == 0:
                report.warn_of_zero_weights(self.net.nodes)
            with self.snapshots.finishing(), suppress(_StopRequested):
                self._train(self.param.max_iter - self.iter)
                self._conclude()
            finished = self.iter >= self.param.max_iter
            log.info("Optimization Done." if finished else "Optimization stopped early.")
        finally:
            for observer in self.observers:
                observer.on_solved()

    def step(self, iterations: int) -> None:
        with self.snapshots.finishing(), suppress(_StopRequested):
            self._train(iterations)

    def test_all(self, pause: Callable[[], None] | None = None) -> None:
        for index, evaluator in enumerate(self._evaluators):
            log.info("Iteration %d, Testing net (#%d)", self.iter, index)
            if not self.param.test_iter[index]:
                continue
            evaluation = run_test(evaluator, self.sync, pause=pause)
            if self.param.test_compute_loss:
                log.info("Test loss: %g", evaluation.loss)
            for line in evaluation.details:
                log.info("%s", line)
            for number, line in enumerate(evaluation.lines()):
                log.info("    Test net output #%d: %s", number, line)
            for observer in self.observers:
                observer.on_test(index, evaluation)

    def apply_update(self) -> None:
        """Average the gradients that the net holds over the ranks, and make one update."""
        self._check_net(gradients_by_hand=True)
        self._rate = self.schedule.rate(self.iter)
        self.context.engine.activate()
        self.net.space.claim()
        self.sync.begin(None)
        for span in self.net.space.spans.values():
            for parameter in span.parameters:
                parameter.blob.grads.read()  # an untouched gradient becomes zeros
            self.sync.submit(span)
        request = self.requests.outcome(self.sync.finish(self.requests.votes()))
        self._update_all()
        self.net.sharding.end_round()
        self.iter += 1
        if request:
            with self.snapshots.finishing(), suppress(_StopRequested):
                self._obey(request)

    def _train(self, iterations: int) -> None:
        param = self.param
        self._display = Display(param.average_loss, self.iter)
        if iterations > 0:
            for net in (*self.test_nets, self.net):  # they may share a module's variables
                net.sharding.start()
        for _ in range(iterations):
            if self._is_due(param.test_interval) and (self.iter or param.test_initialization):
                self._test(listening=True)
            request = self._iterate()
            self.net.sharding.end_round()
            self.iter += 1
            if not (self._device and self._device.unread):
                self._divergence.check_weights(self.iter)
            self.snapshots.writer.check(patient=True)
            for observer in self.observers:
                observer.on_end()
            if self._is_due(param.snapshot):
                self.snapshots.save_in_background()
            if request:
                self._obey(request)
        self._catch_up(self.iter)

    def _conclude(self) -> None:
        param = self.param
        self._divergence.check_weights(self.iter, surely=True)
        if param.snapshot_after_train:
            self.snapshots.save_in_background()
        if self._is_due(param.display):
            self.net.debug_info = False
            self._display.record(self.sync.finish([self.net.forward()])[0])
            log.info("Iteration %d, loss = %g", self.iter, self._display.smoothed_loss)
        if self._is_due(param.test_interval):
            # Without a snapshot from before that forward pass, one in the test would not be exact.
            self._test(listening=param.snapshot_after_train)

    def _test(self, *, listening: bool) -> None:
        """Requests are heard during a test, unless it changes what a snapshot would hold."""
        writes = any(node.layer.statistic_count for net in self.test_nets for node in net.nodes)
        if writes or not (listening and self.requests.sources):
            self.test_all()
            return
        self.requests.begin_polling()
        with self.snapshots.holding_positions():
            try:
                self.test_all(pause=lambda: self._obey(self.requests.poll()))
            except _StopRequested:
                log.info("Test interrupted.")
                raise

    def _obey(self, request: Request) -> None:
        if not request:
            return
        for observer in self.observers:
            observer.on_request(request)
        if request & (Request.SNAPSHOT | Request.STOP):
            self.snapshots.save_in_background()
        if Request.STOP in request:
            raise _StopRequested

    def _iterate(self) -> Request:
        param, net = self.param, self.net
        displaying = self._is_due(param.display)
        net.debug_info = displaying and (param.debug_info or net.param.debug_info)
        net.space.clear_gradients()
        for observer in self.observers:
            observer.on_start()
        self._rate, base_lr = self.schedule.rate(self.iter), param.base_lr
        inspectors = [observer for observer in self.observers if observer.needs_gradients]
        self._check_net(gradients_by_hand=bool(inspectors))
        # Clipping needs the whole gradient.
        update_early = param.clip_gradients < 0 and not inspectors
        net.sharding.begin_round()
        if self._device:
            update_early, request = self._run_on_device(self._device, update_early, displaying)
        else:
            request = self._run_on_host(update_early, displaying)
        if inspectors:
            net.space.publish()
        for observer in inspectors:
            observer.on_gradients_ready()
        if param.base_lr != base_lr:  # a script's callback has changed it
            self._rate = self.schedule.rate(self.iter)
        if not update_early:
            self._update_all()
        return request

    def _check_net(self, *, gradients_by_hand: bool) -> None:
        """Not before the first update, because a script may load weights until then."""
        if self._is_checked:
            return
        net = self.net
        gradients_by_hand |= self.context.scripted and net.param.force_backward
        with in_net(net.param, net.origin):
            if self.param.base_lr and not gradients_by_hand:
                readiness.check_losses(net.nodes)
            readiness.check_statistics(net.nodes, resumed=self.iter > 0)
            if not self.sync.rank:
                readiness.warn_of_sorted_data(net.nodes)
        for test in self.test_nets:
            with in_net(test.param, test.origin):
                readiness.check_test_net(net.nodes, test.nodes, resumed=self.iter > 0)
        self._is_checked = True

    def _run_on_host(self, update_early: bool, displaying: bool) -> Request:
        param, net, sync = self.param, self.net, self.sync
        loss = 0.0
        for _ in range(param.iter_size - 1):
            loss += self._divergence.note(net.forward())
            net.backward()
        loss = (loss + self._divergence.note(net.forward())) / param.iter_size

        # debug_info must see the gradient before it is used up.
        overlap = param.layer_wise_reduce and not net.debug_info
        sync.begin(self._update if update_early else None)
        held: list[Span] = []
        net.backward(sync.submit if overlap else held.append)
        for span in held:
            sync.submit(span)
        with self.context.trace.span("wait", "exchange"):
            loss, *votes = sync.finish([loss, *self.requests.votes()])
        self._record(loss, self.iter, displaying)
        return self.requests.outcome(votes)

    def _run_on_device(
        self, device: DevicePasses, update_early: bool, displaying: bool
    ) -> tuple[bool, Request]:
        """Returns whether the update is made. Losses are read only before something is shown or
        saved, which all ranks know alike.
        """
        updated = device.run(self._update if update_early else None)
        with self.context.trace.span("wait", "exchange"):
            request = self.requests.outcome(self.sync.finish(self.requests.votes()))
        device.unscale()
        intervals = self.param.snapshot, self.param.test_interval
        is_due = any(interval and (self.iter + 1) % interval == 0 for interval in intervals)
        if displaying or request or is_due or device.is_full:
            self._catch_up(self.iter + 1, displaying)
        return updated, request

    def _catch_up(self, iterations: int, displaying: bool = False) -> None:
        """Record the losses that a device still holds, the last of `iterations` so far."""
        self._clipper.catch_up()
        losses = self._device.read_losses() if self._device and self._device.unread else []
        for iteration, loss in enumerate(losses, iterations - len(losses)):
            self._record(loss, iteration, displaying and iteration == self.iter)

    def _record(self, loss: float, iteration: int, displaying: bool) -> None:
        self._divergence.check_loss(loss, iteration)
        self._display.record(loss)
        if displaying:
            means = MeanOutputs(self.net)
            shown = means.evaluate(self.sync.gather(means.measure(read_outputs(self.net))), loss)
            self._display.show(self.iter, self.param.display, shown, self._rate)
            for observer in self.observers:
                observer.on_display(shown, self._display.smoothed_loss, self._rate)

    def _update_all(self) -> None:
        space = self.net.space
        space.claim()
        self._update(space.learned, None, self._clipper.clip(space))
        if self._device and not self._device.unread:
            self._clipper.catch_up()
        if self._loss_scale:
            self._loss_scale.adjust()
        space.publish()

    @property
    def _loss_scale(self) -> "LossScale | None":
        return self._device.loss_scale if self._device else None

    def _update(self, span: Span, addend: np.ndarray | None, clip_factor: float = 1.0) -> None:
        if self._loss_scale and self._loss_scale.overflowed[0]:
            return
        space = self.net.space
        if addend is not None:
            space.gradients[span.start : span.stop] += addend
        scale = clip_factor / (self.sync.ranks * self.param.iter_size)
        for parameter, part in span.learned_parts():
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
        with self.context.engine.editing(gradient, *history) as (step, *past):
            step[...] = self.compute_update(step, past, rate)
        weights -= gradient

    def _is_divisible(self) -> bool:
        """A user's own update rule gets whole parameters."""
        return False

    def _is_due(self, interval: int) -> bool:
        return interval > 0 and self.iter % interval == 0

    @classmethod
    def check_options(cls, param: SolverParameter) -> None:
        for field in ("iter_size", "average_loss"):
            require(getattr(param, field) >= 1, f"{field} must be at least 1")
        for field in ("max_iter", "display", "snapshot"):
            require(getattr(param, field) >= 0, f"{field} must not be negative")
        require(
            param.regularization_type in ("L1", "L2") or not param.weight_decay,
            f'regularization_type must be "L1" or "L2", not "{param.regularization_type}"',
        )
