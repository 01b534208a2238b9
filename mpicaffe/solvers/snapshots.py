"""Saving a solver, and starting one from weights or a snapshot. Only rank 0 touches files."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from mpicaffe.errors import UserError, format_shape, located, require
from mpicaffe.formats import binaryproto, hdf5, snapshot_files
from mpicaffe.formats.contents import NetPosition, Resume, SolverState
from mpicaffe.formats.files import describe_os_error
from mpicaffe.formats.schema import SolverParameter
from mpicaffe.log import log
from mpicaffe.net import Net, graph
from mpicaffe.net.weights import export_weights, load_weights
from mpicaffe.solvers.sync import Sync

if TYPE_CHECKING:
    from mpicaffe.solvers.solver import Solver


def start_nets(nets: Sequence[Net], paths: Sequence[str], sync: Sync) -> None:
    """Give every rank the parameters of rank 0, which first loads any weights files."""
    if paths and sync.rank == 0:
        files = ((path, snapshot_files.read_weights(path)) for path in paths)
        missing = load_weights([net.nodes for net in nets], files)
        if missing:
            log.warning("Not in the weights, and left as filled: %s", ", ".join(missing))
    for net in nets:
        sync.broadcast(net.space.values)
        sync.broadcast(net.space.statistics)


class Snapshots:
    def __init__(self, solver: Solver) -> None:
        self._solver = solver
        self._nets = [solver.net, *solver.test_nets]
        self._saved_iteration: int | None = None
        param = solver.param
        binary = param.snapshot_format == SolverParameter.BINARYPROTO
        self._hdf5 = not (binary and param.HasField("snapshot_format"))
        if solver.sync.rank == 0 and (param.snapshot or param.snapshot_after_train):
            self._check_before_training()

    def start_from(self, weight_paths: Sequence[str]) -> None:
        for path in weight_paths:
            log.info("Finetuning from %s", path)
        start_nets(self._nets, weight_paths, self._solver.sync)

    def save(self) -> None:
        """Write the snapshot of this iteration, unless that has been done."""
        solver = self._solver
        if solver.sync.rank or solver.iter == self._saved_iteration:
            return
        self._refuse_non_finite()
        stem = f"{solver.param.snapshot_prefix}_iter_{solver.iter}"
        suffix, kind = (".h5", "HDF5") if self._hdf5 else ("", "binary proto")
        weights_path, state_path = f"{stem}.caffemodel{suffix}", f"{stem}.solverstate{suffix}"
        positions = [net.position() for net in self._nets]
        resume = Resume(solver.param.type, solver.net.progress.seed, positions)
        step = solver.schedule.current_step
        state = SolverState(
            solver.iter, step, weights_path, solver.net.space.history_blobs(), resume
        )
        weights = export_weights(
            solver.net.name, solver.net.nodes, diffs=solver.param.snapshot_diff
        )
        log.info("Snapshotting to %s file %s", kind, weights_path)
        log.info("Snapshotting solver state to %s file %s", kind, state_path)
        snapshot_files.write_snapshot(state_path, state, weights)
        self._saved_iteration = solver.iter

    def restore(self, path: str) -> None:
        solver, sync = self._solver, self._solver.sync
        state = sync.share(self._load(path) if sync.rank == 0 else None)
        assert state is not None
        space = solver.net.space
        for array in (space.values, space.statistics, *space.history):
            sync.broadcast(array)
        solver.iter, solver.schedule.current_step = state.iteration, state.current_step
        seed = solver.context.seed
        if state.resume and solver.param.random_seed < 0:
            seed = state.resume.seed
            log.info("Going on with the snapshot's random seed, %d", seed)
        saved = state.resume.nets if state.resume else []
        estimated = self._positions_of_unbroken_run()
        for net, position in zip(self._nets, saved + estimated[len(saved) :], strict=False):
            net.seek(position, seed)

    def _load(self, path: str) -> SolverState:
        """Load weights and history on this rank, and return the rest of the state."""
        solver, state = self._solver, snapshot_files.read_state(path)
        history = solver.net.space.history_blobs()
        with located(path):
            if state.resume and state.resume.solver_type != solver.param.type:
                log.warning(
                    "%s holds the history of a %s solver, and this one is %s",
                    *(path, state.resume.solver_type, solver.param.type),
                )
            require(
                len(state.history) == len(history),
                f"has {len(state.history)} history blobs, but this net and solver type need "
                f"{len(history)}; to start from its weights alone, use --weights",
            )
            for index, (target, saved) in enumerate(zip(history, state.history, strict=True)):
                require(
                    np.squeeze(saved).shape == np.squeeze(target).shape,
                    f"history blob {index} is {format_shape(saved.shape)}, "
                    f"but the net's parameter is {format_shape(target.shape)}",
                )
                target[...] = saved.reshape(target.shape)
        if state.weights_path:
            files = [(state.weights_path, snapshot_files.read_weights(state.weights_path))]
            missing = load_weights([solver.net.nodes], files)
            require(
                not missing,
                f"{state.weights_path}: has no weights for {', '.join(missing)}, "
                "so it is the snapshot of another net",
            )
        state.history = []
        return state

    def _positions_of_unbroken_run(self) -> list[NetPosition]:
        """For snapshots that do not say how far the data had got, such as Caffe's."""
        param, iteration = self._solver.param, self._solver.iter
        tests = range(0, iteration, param.test_interval or 1)[not param.test_initialization :]
        rounds = [iteration * param.iter_size] + [len(tests)] * len(self._solver.test_nets)
        return [NetPosition(count, {}) for count in rounds]

    def _refuse_non_finite(self) -> None:
        net = self._solver.net
        for parameter in net.space.parameters:
            if not np.isfinite(parameter.blob.values.read()).all():
                layer = graph.describe(net.nodes[parameter.layer_index].layer.param)
                raise UserError(
                    f"{net.origin}: training diverged: {layer} has non-finite parameters at "
                    f"iteration {self._solver.iter}, so no snapshot is written"
                )

    def _check_before_training(self) -> None:
        solver = self._solver
        folder = os.path.dirname(solver.param.snapshot_prefix) or "."
        try:
            os.makedirs(folder, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            raise UserError(
                f"snapshots cannot be written to {folder}: {describe_os_error(error)}"
            ) from None
        if self._hdf5:
            names = [node.name for node in solver.net.nodes if node.layer.blobs]
            pairs = zip(names, hdf5.group_names(names), strict=True)
            renamed = [name for name, group in pairs if name != group]
            if renamed:
                log.warning(
                    'Caffe cannot load %d layer(s), such as "%s", from HDF5, because of their '
                    "names; for snapshots that it can, set snapshot_format: BINARYPROTO",
                    *(len(renamed), renamed[0]),
                )
        else:
            copies = max(solver.history_size, 1 + solver.param.snapshot_diff)
            require(
                solver.net.space.values.nbytes * copies < binaryproto.SIZE_LIMIT,
                "this net's snapshots exceed the 2 GiB of BINARYPROTO; use snapshot_format: HDF5",
            )
