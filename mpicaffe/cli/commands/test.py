"""mpicaffe test"""

from mpicaffe.cli.command import COMMANDS, Command
from mpicaffe.cli.flags import ITERATIONS, MODEL, NET_FLAGS, WEIGHTS
from mpicaffe.formats import schema
from mpicaffe.log import log
from mpicaffe.solvers.scoring import Score, score_round
from mpicaffe.solvers.snapshots import start_nets


@COMMANDS.register("test")
class Test(Command):
    """score a model"""

    positional = required = ("model", "weights")
    flags = {"model": MODEL, "weights": WEIGHTS, "iterations": ITERATIONS} | NET_FLAGS

    def run(self) -> None:
        iterations = self.arguments.iterations
        net = self.job.load_model(schema.TEST, round_size=iterations)
        start_nets([net], self.arguments.weights, self.job.sync)
        log.info("Running for %d iterations.", iterations)
        score = score_round(net, self.job.sync, _log_batch)
        log.info("Loss: %g", score.mean_loss)
        for line in score.lines(net):
            log.info("%s", line)


def _log_batch(batch: int, score: Score) -> None:
    for name, values in score.outputs.items():
        for value in values:
            log.info("Batch %d, %s = %g", batch, name, value)
