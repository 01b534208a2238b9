"""The training loop."""

from collections.abc import Callable
from contextlib import nullcontext, suppress

from mpicaffe.core.context import Context
from mpicaffe.errors import located, require
from mpicaffe.formats import prototxt
from mpicaffe.formats.schema import SolverParameter
from mpicaffe.log import log
from mpicaffe.net import report
from mpicaffe.net.places import in_net
from mpicaffe.optim.average import check_average
from mpicaffe.optim.optimizer import Optimizer
from mpicaffe.optim.rules import RULES, Granularity, rule_maker
from mpicaffe.optim.schedule import Schedule
from mpicaffe.parallel.reducers import create_reducer
from mpicaffe.parallel.signals import Action
from mpicaffe.solvers import readiness
from mpicaffe.solvers.agreement import require_same_model
from mpicaffe.solvers.best import BestKeeper
from mpicaffe.solvers.coverage import batches_per_test
from mpicaffe.solvers.criterion import check_best_options
from mpicaffe.solvers.display import Display
from mpicaffe.solvers.divergence import DivergenceCheck
from mpicaffe.solvers.evaluators import MeanOutputs, create_evaluator, read_outputs
from mpicaffe.solvers.nets import build_nets
from mpicaffe.solvers.observer import Observer
from mpicaffe.solvers.passes import Passes, has_user_parameters
from mpicaffe.solvers.requests import Requests
from mpicaffe.solvers.snapshots import Snapshots, start_from
from mpicaffe.solvers.testing import is_test_due, run_test


class _StopRequested(Exception):
    """Leaves the loop, or a test within it, on all ranks together."""


def check_options(param: SolverParameter) -> None:
    """Those of the loop. The rule and the schedule check their own."""
    for field in ("iter_size", "average_loss"):
        require(getattr(param, field) >= 1, f"{field} must be at least 1")
    for field in ("max_iter", "display", "snapshot"):
        require(getattr(param, field) >= 0, f"{field} must not be negative")
    check_best_options(param)


class Solver:
    """None of its parts refers back to it, so a dropped solver is freed at once."""

    def __init__(
        self, param: SolverParameter, context: Context, origin: str = "the solver"
    ) -> None:
        self.param, self.context, self.communicator = param, context, context.communicator
        self.observers: list[Observer] = []
        self.requests = Requests(self.communicator)
        self._is_checked = self._has_stepped = False
        with located(origin if param.type in RULES else prototxt.place(origin, "type")):
            create_rule = rule_maker(param)
        with located(origin):
            check_options(param)
        self.net, self.test_nets = build_nets(param, context, origin)
        with located(origin):  # only now is it known how many iterations any epochs are
            rule, schedule = create_rule(param), Schedule(param)
            check_average(param)
        net, nets = self.net, [self.net, *self.test_nets]
        require(net.param.reduce_buckets > 0, f"{net.origin}: reduce_buckets must be at least 1")
        require_same_model(param, nets)
        start_from(nets, param.weights)
        self.optimizer = Optimizer(rule, schedule, net, is_watched=has_user_parameters(*nets))
        self.reducer = create_reducer(
            net,
            net.param.reduce_buckets if param.layer_wise_reduce else 1,
            may_shard=self.optimizer.granularity is Granularity.ELEMENT,
        )
        with located(origin):
            self._evaluators = [create_evaluator(test, param) for test in self.test_nets]
            self.snapshots = Snapshots(param, nets, self.optimizer, self.reducer)
            self._best = None
            if param.keep_best:
                test = self.test_nets[param.best_test_net]
                self._best = BestKeeper(param, net, test, self.optimizer, self.snapshots)
                self.observers.append(self._best)
        self._divergence = DivergenceCheck(net)
        self._passes = Passes(net, param, self.optimizer, self.reducer, self._divergence)
        log.info("Solver scaffolding done.")

    @property
    def iter(self) -> int:
        return self.optimizer.iteration

    @property
    def is_finished(self) -> bool:
        """Whether a resume would have nothing left to do."""
        if self._best:
            return self._best.is_finished(self.iter)
        return self.iter >= self.param.max_iter

    def solve(self) -> None:
        """Train up to `max_iter`, or until patience runs out or a stop is requested."""
        try:
            for observer in self.observers:
                observer.on_solve()
            log.info("Solving %s", self.net.name)
            log.info("Learning Rate Policy: %s", self.param.lr_policy)
            if self.iter == 0:
                report.warn_of_zero_weights(self.net.nodes)
            with self.snapshots.finishing(), suppress(_StopRequested):
                self._train(self.param.max_iter - self.iter, may_stop_early=True)
                self._conclude()
            log.info("Optimization Done." if self.is_finished else "Optimization stopped early.")
        finally:
            for observer in self.observers:
                observer.on_solved()

    def step(self, iterations: int) -> None:
        if self.param.patience and not self._has_stepped:
            log.warning("patience is ignored by step(): only solve() stops early")
        self._has_stepped = True
        with self.snapshots.finishing(), suppress(_StopRequested):
            self._train(iterations)

    def test_all(self, pause: Callable[[], None] | None = None) -> None:
        if self.optimizer.average:
            self.reducer.gather([self.net.space.average])
        for index, evaluator in enumerate(self._evaluators):
            log.info("Iteration %d, Testing net (#%d)", self.iter, index)
            if not batches_per_test(self.param)[index]:
                continue
            with self.optimizer.averaged([evaluator.net]):
                evaluation = run_test(evaluator, pause=pause)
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
        self.optimizer.set_rate()
        self.context.engine.activate()
        self.net.space.claim()
        with self.net.space.updating():
            self.reducer.submit_all()
            request = self.requests.outcome(self.reducer.finish(self.requests.votes()))
            self._update_all()
        self._end_iteration()
        if request:
            with self.snapshots.finishing(), suppress(_StopRequested):
                self._obey(request)

    def _train(self, iterations: int, *, may_stop_early: bool = False) -> None:
        param = self.param
        self._display = Display(param.average_loss, self.iter)
        if iterations > 0:
            for net in (*self.test_nets, self.net):  # they may share a module's variables
                net.sharding.start()
        for _ in range(iterations):
            if is_test_due(param, self.iter) and (self.iter or param.test_initialization):
                self._test(listening=True)
                if may_stop_early and self._best and self._best.is_out_of_patience:
                    log.info("Stopping early at iteration %d: the patience is used up", self.iter)
                    self._obey(Action.REPORT)
                    raise _StopRequested
            with self.net.space.updating():
                request = self._iterate()
            self._end_iteration()
            if not self._passes.unread:
                self._divergence.check_weights(self.iter)
            self.snapshots.writer.check(patient=True)
            for observer in self.observers:
                observer.on_end()
            if self._is_due(param.snapshot):
                self.snapshots.save_in_background()
            if request:
                self._obey(request)
        self._catch_up(self.iter)

    def _iterate(self) -> Action:
        """Forward, backward, the exchange and the update. Returns what the ranks have voted for."""
        param, net, passes = self.param, self.net, self._passes
        displaying = self._is_due(param.display)
        net.debug_info = displaying and (param.debug_info or net.param.debug_info)
        net.space.clear_gradients()
        for observer in self.observers:
            observer.on_start()
        self.optimizer.set_rate()
        base_lr = param.base_lr
        inspectors = [observer for observer in self.observers if observer.needs_gradients]
        self._check_net(gradients_by_hand=bool(inspectors))
        net.sharding.begin_round()
        is_updated = passes.run(may_update=not inspectors)
        request = self.requests.outcome(passes.finish(self.requests.votes()))
        # A device's losses are read only before something is shown or saved.
        pauses = self._is_due(param.snapshot, ahead=1) or is_test_due(param, self.iter + 1)
        if passes.must_be_read or displaying or request or pauses:
            self._catch_up(self.iter + 1, displaying)
        if inspectors:
            net.space.publish()
        for observer in inspectors:
            observer.on_gradients_ready()
        if param.base_lr != base_lr:  # a script's callback has changed it
            self.optimizer.set_rate()
        if not is_updated:
            self._update_all()
        return request

    def _conclude(self) -> None:
        param = self.param
        self._divergence.check_weights(self.iter, surely=True)
        if param.snapshot_after_train:
            self.snapshots.save_in_background()
        if self._best:  # before the forward pass below changes BatchNorm's statistics
            self._test(listening=True)
        if self._is_due(param.display):
            self.net.debug_info = False
            self._display.record(self.reducer.finish([self.net.forward()])[0])
            log.info("Iteration %d, loss = %g", self.iter, self._display.smoothed_loss)
        if not self._best and (param.epochs or is_test_due(param, self.iter)):
            # That forward pass has used up a batch, so a new snapshot would not resume exactly.
            self._test(listening=param.snapshot_after_train)

    def _test(self, *, listening: bool) -> None:
        """With `listening`, obey signals between batches, unless the test updates statistics."""
        writes = any(node.layer.statistic_count for net in self.test_nets for node in net.nodes)
        polls = listening and bool(self.requests.sources) and not writes
        if not (polls or self._best):
            self.test_all()
            return
        self.requests.begin_polling()
        judging = self._best.judging(self.iter) if self._best else nullcontext()
        with self.snapshots.holding_positions(), judging:
            try:
                self.test_all(pause=(lambda: self._obey(self.requests.poll())) if polls else None)
            except _StopRequested:
                log.info("Test interrupted.")
                raise

    def _obey(self, request: Action) -> None:
        if not request:
            return
        for observer in self.observers:
            observer.on_request(request)
        if request & (Action.SNAPSHOT | Action.STOP):
            self.snapshots.save_in_background()
        if Action.STOP in request:
            raise _StopRequested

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
            if not self.communicator.rank:
                readiness.warn_of_sorted_data(net.nodes)
        for test in self.test_nets:
            with in_net(test.param, test.origin):
                readiness.check_test_net(net.nodes, test.nodes, resumed=self.iter > 0)
        self._is_checked = True

    def _catch_up(self, iterations: int, displaying: bool = False) -> None:
        """Read the losses that have piled up, the last of which is that of `iterations` - 1."""
        self.optimizer.clipper.log_unread()
        losses = self._passes.read_losses()
        for iteration, loss in enumerate(losses, iterations - len(losses)):
            self._divergence.check_loss(loss, iteration)
            self._display.record(loss)
        if displaying:
            means, rate = MeanOutputs(self.net), self.optimizer.rate
            parts = self.communicator.all_gather(means.measure(read_outputs(self.net)))
            evaluation = means.evaluate(parts, losses[-1])
            self._display.show(self.iter, self.param.display, evaluation, rate)
            for observer in self.observers:
                observer.on_display(evaluation, self._display.smoothed_loss, rate)

    def _update_all(self) -> None:
        self.optimizer.update_all()
        if not self._passes.unread:
            self.optimizer.clipper.log_unread()

    def _end_iteration(self) -> None:
        self.net.sharding.end_round()
        self.optimizer.end_iteration()

    def _is_due(self, interval: int, ahead: int = 0) -> bool:
        return interval > 0 and (self.iter + ahead) % interval == 0
