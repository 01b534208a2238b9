"""mpicaffe train"""

import signal
from contextlib import nullcontext

from google.protobuf import text_format

from mpicaffe.cli.command import COMMANDS, Command
from mpicaffe.cli.flags import NET_FLAGS, WEIGHTS, Flag
from mpicaffe.errors import require
from mpicaffe.formats import prototxt
from mpicaffe.formats.schema import SolverParameter
from mpicaffe.log import log
from mpicaffe.parallel.signals import EFFECTS, SignalRequests
from mpicaffe.solvers import Solver, create_solver


@COMMANDS.register("train")
class Train(Command):
    """train or fine-tune a model"""

    positional = ("solver",)
    flags = {
        "solver": Flag("the solver definition"),
        "snapshot": Flag("a solver state to resume"),
        "weights": WEIGHTS,
        "sigint_effect": Flag("what SIGINT does", "stop", tuple(EFFECTS)),
        "sighup_effect": Flag("what SIGHUP does", "snapshot", tuple(EFFECTS)),
        "trace": Flag("a file for a Chrome trace of every rank's threads"),
    } | NET_FLAGS

    def run(self) -> None:
        arguments = self.arguments
        path, snapshot = arguments.required("solver"), arguments.text("snapshot")
        param = self._read_solver(path)
        requests = SignalRequests(
            {
                signal.SIGINT: EFFECTS[arguments.text("sigint_effect")],
                signal.SIGHUP: EFFECTS[arguments.text("sighup_effect")],
            }
        )
        context = self.job.context(param.random_seed)
        log.info("Initializing solver from parameters: \n%s", text_format.MessageToString(param))
        solver = create_solver(param, context, self.job.sync, origin=path)
        solver.take_request = requests.take
        if snapshot:
            log.info("Resuming from %s", snapshot)
            solver.snapshots.restore(snapshot)
        _log_global_batch(solver)
        log.info("Starting Optimization")
        with (
            self.job.tracing(arguments.text("trace")) if arguments.text("trace") else nullcontext()
        ):
            solver.solve()

    def _read_solver(self, path: str) -> SolverParameter:
        snapshot, weights = self.arguments.text("snapshot"), self.arguments.items("weights")
        require(
            not (snapshot and weights),
            "give --snapshot to resume training or --weights to fine-tune, not both",
        )
        param = prototxt.read_solver(path)
        self.job.apply_state_flags(param.train_state)
        if snapshot or weights:
            param.weights[:] = weights
        if param.HasField("solver_mode") and param.solver_mode == SolverParameter.GPU:
            log.warning(
                "%s asks for solver_mode: GPU, but none can be used; training on the CPU", path
            )
        if param.HasField("device_id"):
            log.warning("device_id is ignored on the CPU")
        return param


def _log_global_batch(solver: Solver) -> None:
    ranks, passes = solver.sync.ranks, solver.param.iter_size
    for name, layer in solver.net.data_layers.items():
        log.info(
            'Global batch of "%s": %d (batch_size %d x %d rank(s) x iter_size %d), from %d records',
            *(name, layer.batch_size * ranks * passes, layer.batch_size, ranks, passes),
            len(layer.source),
        )
