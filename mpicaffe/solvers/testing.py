"""Running a test, with its batches split over the ranks."""

from collections.abc import Callable, Iterable
from typing import Any

from mpicaffe.core.communicator import Communicator
from mpicaffe.core.registry import Registry
from mpicaffe.formats.schema import SolverParameter
from mpicaffe.log import log
from mpicaffe.solvers.coverage import describe_coverage
from mpicaffe.solvers.evaluators import Evaluation, Evaluator, Outputs, read_outputs
from mpicaffe.solvers.short_batch import Measured, ShortBatch
from mpicaffe.solvers.splitting import Splitting

# By a solver's field: how many iterations after each multiple of `test_interval` it puts the test.
_OFFSETS: Registry[Callable[[SolverParameter], int]] = Registry("test offset")


def is_test_due(param: SolverParameter, iteration: int) -> bool:
    return param.test_interval > 0 and (iteration - _offset(param)) % param.test_interval == 0


def count_tests(param: SolverParameter, iteration: int) -> int:
    """Those before that iteration's."""
    interval = param.test_interval or 1
    first = _offset(param) % interval
    return len(range(first, iteration, interval)[not (first or param.test_initialization) :])


def _offset(param: SolverParameter) -> int:
    return sum(_OFFSETS[name](param) for name in _OFFSETS if getattr(param, name))


def run_test(
    evaluator: Evaluator,
    on_batch: Callable[[int, Outputs], None] | None = None,
    pause: Callable[[], None] | None = None,
) -> Evaluation:
    """Run this rank's batches of the evaluator's net, and evaluate those of all ranks.

    Between batches, all ranks call `pause` equally often.
    """
    net = evaluator.net
    # A script's test net is whole on every rank.
    communicator = net.context.communicator if net.context.ranks > 1 else Communicator()
    splitting, size = Splitting(net), net.cursor.round_size

    def run_batches() -> tuple[dict[int, float], dict[int, Any], dict[int, str]]:
        losses: dict[int, float] = {}
        parts: dict[int, Any] = {}
        warnings: dict[int, str] = {}
        for first in range(0, size, communicator.ranks):
            if pause and first:
                pause()
            outputs = {}
            for batch in range(first, min(first + communicator.ranks, size)):
                if batch == 1:
                    splitting.after_first_batch()
                if batch in net.cursor.slots:
                    losses[batch], outputs[batch], part, warning = _measure(evaluator)
                    if warning:
                        warnings[batch] = warning
                    if evaluator.is_additive and parts:
                        part = parts.popitem()[1] + part
                    parts[batch] = part
            if on_batch:
                for batch, values in _in_order(communicator.all_gather(outputs)).items():
                    on_batch(batch, values)
        return losses, parts, warnings

    with splitting.running():
        own = run_batches()
        if splitting.must_repeat():
            own = run_batches()
    losses, parts, warnings = map(_in_order, zip(*communicator.all_gather(own), strict=True))
    for line in describe_coverage(net):
        log.info("%s", line)
    for warning in warnings.values():
        log.warning("%s", warning)
    total = sum(loss * float(net.cursor.share_of(batch)) for batch, loss in losses.items())
    return evaluator.evaluate(list(parts.values()), total / float(net.cursor.extent or size))


def _measure(evaluator: Evaluator) -> Measured:
    net = evaluator.net
    if net.cursor.share < 1:
        return ShortBatch(evaluator).measure()
    loss, outputs = net.forward(), read_outputs(net)
    return Measured(loss, outputs, evaluator.measure(outputs))


def _in_order(by_rank: Iterable[dict[int, Any]]) -> dict[int, Any]:
    """Join the ranks' dictionaries, whose keys are the numbers of batches."""
    joined = {batch: value for own in by_rank for batch, value in own.items()}
    return {batch: joined[batch] for batch in sorted(joined)}
