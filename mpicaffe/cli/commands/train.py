"""mpicaffe train"""

import os
from contextlib import ExitStack
from dataclasses import replace
from itertools import groupby

from google.protobuf import text_format

from mpicaffe import __version__
from mpicaffe.cli.batch_flags import BATCH_FLAGS, read_batch_options
from mpicaffe.cli.command import COMMANDS, Command
from mpicaffe.cli.flags import NET_FLAGS, RANKS, SET, SIZE_FLAGS, WEIGHTS, Flag, Number, Switch
from mpicaffe.errors import located, require
from mpicaffe.formats import snapshot_files
from mpicaffe.formats.contents import Snapshot
from mpicaffe.formats.schema import SolverParameter
from mpicaffe.log import log
from mpicaffe.parallel.gpu_transports import TRANSPORTS
from mpicaffe.parallel.signals import SignalRequests
from mpicaffe.parallel.watchdog import Watchdog
from mpicaffe.solvers import Solver
from mpicaffe.solvers.agreement import require_same
from mpicaffe.solvers.best import has_ended
from mpicaffe.solvers.snapshots import folder, positions, resuming, settings, writes_snapshots
from mpicaffe.solvers.timing import TimeReport
from mpicaffe.tools.batch_job import STOPPED, BatchOptions, seed_of
from mpicaffe.tools.monitor import monitor

_FLAGS_OF_ALL_RANKS = (
    "dtype",
    "precision",
    "engine",
    "cpu",
    "transport",
    "exchange",
    "sync_batch_norm",
    "resume",
    "trace",
)


@COMMANDS.register("train")
class Train(Command):
    """train or fine-tune a model"""

    positional = required = ("solver",)
    flags = {
        "solver": Flag("the solver definition"),
        "snapshot": Flag("a solver state to resume"),
        "weights": WEIGHTS,
        "set": SET,
        "ranks": RANKS,
        **SIZE_FLAGS,
        **BATCH_FLAGS,
        "report_minutes": Number("the time between timing reports; 0: at the end", "30", least=0),
        "sync_batch_norm": Switch("take BatchNorm's statistics over all ranks"),
        "exchange": Flag("the precision of gradients in transit", "full", ("full", "bfloat16")),
        "transport": Flag("how gradients travel between GPUs", "auto", TRANSPORTS),
        "trace": Flag("a file for a Chrome trace of every rank's threads"),
    } | NET_FLAGS

    def run(self) -> int:
        arguments, job = self.arguments, self.job
        options = read_batch_options(arguments)
        with ExitStack() as stack:
            signals = stack.enter_context(SignalRequests(options.effects))
            watchdog = Watchdog(job.mpi, job.communicator.places, options.stall_timeout)
            stack.enter_context(watchdog)
            self._introduce_ranks()
            param = self._read_solver(options)
            writes = writes_snapshots(param) or options.needs_snapshots
            is_writer = job.communicator.rank == 0 and writes
            if is_writer:
                with located(arguments.solver):
                    stack.enter_context(folder.claiming(param.snapshot_prefix))
            solver = self._start_solver(param, options)
            if is_writer:
                folder.remove_partial(param.snapshot_prefix)
            if solver is None:
                return 0
            nets = solver.net, *solver.test_nets
            watchdog.progress = lambda: [net.cursor.batches for net in nets]
            options.configure(solver, signals)
            monitor(solver, metrics=options.metrics, tensorboard=options.tensorboard)
            solver.observers.append(TimeReport(solver, job.trace))
            log.info("Starting Optimization")
            if arguments.trace:
                stack.enter_context(job.tracing(arguments.trace))
            solver.solve()
        return 0 if solver.is_finished else STOPPED

    def _introduce_ranks(self) -> None:
        communicator = self.job.communicator
        flags = {
            f"--{name}": str(getattr(self.arguments, name)).lower() for name in _FLAGS_OF_ALL_RANKS
        }
        flags["whether --gpu is given"] = str(bool(self.arguments.gpu))
        require_same(communicator, {"the version of mpicaffe": __version__} | flags)
        if communicator.ranks > 1:  # a launcher may name a lost rank by its process id alone
            ranks = enumerate(communicator.all_gather((os.uname().nodename, os.getpid())))
            for host, group in groupby(ranks, key=lambda item: item[1][0]):
                members = (f"rank {rank} is process {pid}" for rank, (_, pid) in group)
                log.info("On host %s, %s", host, ", ".join(members))

    def _read_solver(self, options: BatchOptions) -> SolverParameter:
        state, weights = self.arguments.snapshot, self.arguments.weights
        # A snapshot's own weights may be named, to say that they have been edited.
        own = os.path.abspath(snapshot_files.weights_beside(state))
        require(
            not state or all(os.path.abspath(path) == own for path in weights),
            "give --snapshot to resume training or --weights to fine-tune, not both",
        )
        param = self.job.read_solver()
        if self.arguments.as_caffe and not param.HasField("snapshot_format"):
            param.snapshot_format = SolverParameter.BINARYPROTO
        options.adapt(param)
        return param

    def _start_solver(self, param: SolverParameter, options: BatchOptions) -> Solver | None:
        """None if an earlier run has finished the job."""
        job = self.job
        snapshot, is_own = (
            self._find_start(param, options) if job.communicator.rank == 0 else (None, False)
        )
        iteration, is_own = job.communicator.broadcast(
            (snapshot.state.iteration if snapshot else None, is_own)
        )
        if is_own and not param.epochs and self._has_ended(param, snapshot):
            return None
        weights = list(param.weights)
        if iteration is not None:
            param.ClearField("weights")
        context = job.context(seed_of(param, snapshot), solver=param)
        if self.arguments.sync_batch_norm:
            context = replace(context, sync_batch_norm=True)
        log.info("Initializing solver from parameters: \n%s", text_format.MessageToString(param))
        if self.arguments.exchange == "bfloat16":
            if context.ranks == 1:
                log.warning("--exchange is ignored: one process sends no gradients")
            elif context.transport:
                log.warning("--exchange is ignored: GPUs send their gradients whole")
            context = replace(context, wire_dtype="bfloat16")
        if iteration is not None:
            context = resuming.with_weights_of(snapshot, context)
            positions.prepare_setup(snapshot, context)
        solver = Solver(param, context, origin=self.arguments.solver)
        if snapshot:
            log.info("Resuming from %s", snapshot.path)
        if iteration is not None:
            solver.snapshots.start_test_layers(weights)
            solver.snapshots.go_on_from(snapshot, is_own=is_own)
        # Only the nets can tell how many iterations the epochs are.
        if is_own and param.epochs and self._has_ended(param, snapshot):
            return None
        _log_global_batch(solver)
        return solver

    def _has_ended(self, param: SolverParameter, snapshot: Snapshot | None) -> bool:
        """Rank 0 gives the last run's snapshot."""
        ended = snapshot is not None and has_ended(param, snapshot)
        if snapshot and ended:
            if snapshot.state.resume:
                settings.log_solver_changes(snapshot.state.resume.settings, param)
            iteration = snapshot.state.iteration
            if iteration < param.max_iter:
                log.info("Nothing to do: training has stopped early, at iteration %d", iteration)
            else:
                log.info("Nothing to do: there is a snapshot of iteration %d already", iteration)
        return self.job.communicator.broadcast(ended)

    def _find_start(
        self, param: SolverParameter, options: BatchOptions
    ) -> tuple[Snapshot | None, bool]:
        """The snapshot to go on from, and whether an earlier run of this job wrote it."""
        if options.resume and (snapshot := resuming.newest_whole(param)):
            if self.arguments.snapshot or param.weights:
                log.info("--snapshot and weights are ignored: they say where a first run starts")
            return snapshot, True
        path, is_edited = self.arguments.snapshot, bool(self.arguments.weights)
        return snapshot_files.read_snapshot(path, is_edited=is_edited) if path else None, False


def _log_global_batch(solver: Solver) -> None:
    ranks, passes = solver.communicator.ranks, solver.param.iter_size
    for name, layer in solver.net.data_layers.items():
        log.info(
            'Global batch of "%s": %d (batch_size %d x %d rank(s) x iter_size %d), from %d records',
            *(name, layer.batch_size * ranks * passes, layer.batch_size, ranks, passes),
            len(layer.source),
        )
