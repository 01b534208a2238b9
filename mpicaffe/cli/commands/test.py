"""mpicaffe test"""

from mpicaffe.cli.command import COMMANDS, Command
from mpicaffe.cli.flags import ITERATIONS, MODEL, NET_FLAGS, RANKS, WEIGHTS
from mpicaffe.formats import schema
from mpicaffe.log import log
from mpicaffe.solvers.evaluators import Outputs, create_evaluator
from mpicaffe.solvers.snapshots import start_nets
from mpicaffe.solvers.testing import run_test


@COMMANDS.register("test")
class Test(Command):
    """score a model"""

    positional = required = ("model", "weights")
    flags = {
        "model": MODEL,
        "weights": WEIGHTS,
        "iterations": ITERATIONS,
        "ranks": RANKS,
    } | NET_FLAGS

    def run(self) -> None:
        iterations = self.arguments.iterations
        net = self.job.load_model(schema.TEST, round_size=iterations)
        start_nets([net], self.arguments.weights)
        log.info("Running for %d iterations.", iterations)
        evaluator = create_evaluator(net)
        evaluation = run_test(evaluator, _log_batch if evaluator.logs_batches else None)
        log.info("Loss: %g", evaluation.loss)
        for line in (*evaluation.details, *evaluation.lines()):
            log.info("%s", line)


def _log_batch(batch: int, outputs: Outputs) -> None:
    for name, values in outputs.items():
        for value in values.flat:
            log.info("Batch %d, %s = %g", batch, name, value)
