"""Saving a solver, and starting one from weights or a snapshot. Only rank 0 touches files."""

import math
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, cast

import numpy as np

from mpicaffe.errors import format_shape, located, require
from mpicaffe.formats import binaryproto, hdf5, snapshot_files
from mpicaffe.formats.contents import NetPosition, Resume, Snapshot, SolverState, Standing
from mpicaffe.formats.schema import SolverParameter
from mpicaffe.log import log
from mpicaffe.net import Net
from mpicaffe.net.batch_norm_weights import with_gains
from mpicaffe.net.weights import export_weights, load_weights
from mpicaffe.optim.optimizer import Optimizer
from mpicaffe.parallel.reducer import Reducer
from mpicaffe.solvers.agreement import require_same_weights
from mpicaffe.solvers.snapshots import positions, settings
from mpicaffe.solvers.snapshots.folder import check_writable, create_folder
from mpicaffe.solvers.snapshots.runs import Run
from mpicaffe.solvers.snapshots.writer import SnapshotWriter

if TYPE_CHECKING:
    from mpicaffe.engines.cuda import CudaEngine

_SLOW_DISK = 50e6  # bytes a second, assumed until a write has been timed


def start_nets(nets: Sequence[Net], paths: Sequence[str]) -> None:
    """Give every rank the parameters of rank 0, which first loads any weights files."""
    context = nets[0].context
    if paths and context.rank == 0:
        files = ((path, snapshot_files.read_weights(path)) for path in paths)
        missing = load_weights([net.nodes for net in nets], files)
        if missing:
            log.warning("Not in the weights, and left as filled: %s", ", ".join(missing))
    for net in nets:
        with net.space.overwriting():
            context.broadcast_array(net.space.values)
            context.broadcast_array(net.space.statistics)


def start_from(nets: Sequence[Net], weights: Sequence[str]) -> None:
    """`weights` is the solver's field, whose entries are lists of paths."""
    paths = [path.strip() for entry in weights for path in entry.split(",")]
    for path in paths:
        log.info("Finetuning from %s", path)
    start_nets(nets, paths)


def writes_snapshots(param: SolverParameter) -> bool:
    fields = "snapshot", "snapshot_epochs", "snapshot_after_train", "keep_best"
    return any(getattr(param, field) for field in fields)


class Snapshots:
    """All ranks make each call together, except for `save`."""

    def __init__(
        self, param: SolverParameter, nets: Sequence[Net], optimizer: Optimizer, reducer: Reducer
    ) -> None:
        """`nets` are the training net, and then the test nets."""
        self._param, self._nets, self._net = param, nets, nets[0]
        self._optimizer, self._reducer = optimizer, reducer
        self._communicator = self._net.context.communicator
        self.writer = SnapshotWriter()
        self.saved_at = -math.inf  # by time.monotonic
        self.standing: Standing | None = None  # each snapshot holds it, and a resume sets it
        self.restored_iteration: int | None = None
        self._saved_iteration: int | None = None
        self._held: list[NetPosition] | None = None
        binary = param.snapshot_format == SolverParameter.BINARYPROTO
        self.is_hdf5 = not (binary and param.HasField("snapshot_format"))
        self._history_count = len(self._net.space.history) + bool(optimizer.average)
        self._size = self._net.space.values.nbytes * (1 + self._history_count + param.snapshot_diff)
        if self._communicator.rank == 0 and writes_snapshots(param):
            self._check_before_training()

    @property
    def seconds_to_save(self) -> float:
        """A cautious guess at when a snapshot that is begun now would be on disk."""
        return (self.writer.longest_seconds or self._size / _SLOW_DISK) * (1 + self.writer.is_busy)

    @property
    def is_up_to_date(self) -> bool:
        """Whether the ranks have begun a snapshot of this iteration, or gone on from one."""
        return self._optimizer.iteration == self._saved_iteration

    def start_test_layers(self, weights: Sequence[str]) -> None:
        """Before a resume, which needs the first weights only for what the test nets alone have."""
        if weights and any(net.space.parameters for net in self._nets[1:]):
            start_from(self._nets, weights)

    def save(self, *, with_tests: bool = True) -> None:
        """For scripts: the files are on disk when it returns. It does nothing on other ranks than
        0, which need not call it, and so it saves no state of their layers. Test nets that are in
        the middle of a test are better left out.
        """
        if self._communicator.rank == 0:
            nets = self._nets if with_tests else self._nets[:1]
            self._start_writing(positions.root_positions(nets, self._communicator))
            self.writer.join()
            self.writer.check(patient=False)

    def save_in_background(self) -> None:
        """Begin the snapshot of this iteration, unless there is one. Needs `finishing`."""
        if self.is_up_to_date:
            return
        require_same_weights(self._net, self._optimizer.iteration)
        own = self._held or positions.own_positions(self._nets)
        gathered = positions.gather_positions(own, self._communicator)
        self._reducer.gather(self._net.space.history)
        if self._optimizer.average:
            self._reducer.gather([self._net.space.average])
        if self._communicator.rank == 0:
            self._start_writing(gathered)
        self._saved_iteration = self._optimizer.iteration

    @contextmanager
    def finishing(self) -> Iterator[None]:
        """After this, the snapshots that the body began are on disk, whichever rank looks."""
        before = self._saved_iteration
        try:
            yield
        finally:
            self.writer.join()
        self.writer.check(patient=False)
        if self._saved_iteration != before:
            self._communicator.barrier()

    @contextmanager
    def holding_positions(self) -> Iterator[None]:
        """A snapshot in the middle of a test resumes at the test's start."""
        self._held = positions.own_positions(self._nets)
        try:
            yield
        finally:
            self._held = None

    def restore(self, path: str, *, is_edited: bool = False) -> None:
        is_root = self._communicator.rank == 0
        self.go_on_from(
            snapshot_files.read_snapshot(path, is_edited=is_edited) if is_root else None
        )

    def go_on_from(self, snapshot: Snapshot | None, *, is_own: bool = False) -> None:
        """Rank 0 gives the snapshot. With `is_own` its run goes on; otherwise a new one begins."""
        net, optimizer, communicator = self._net, self._optimizer, self._communicator
        shared = communicator.broadcast((snapshot.path, self._load(snapshot)) if snapshot else None)
        assert shared is not None
        path, state = shared
        space = net.space
        with space.overwriting():
            for array in (space.values, space.statistics, *space.history):
                net.context.broadcast_array(array)
        if average := optimizer.average:
            average.has_begun = bool(state.resume and state.resume.is_averaged)
            for array in average.arrays:
                net.context.broadcast_array(array)
        optimizer.iteration, optimizer.schedule.current_step = state.iteration, state.current_step
        positions.seek(self._nets, self._param, state.iteration, state.resume)
        self._saved_iteration = state.iteration if is_own else None
        self.restored_iteration = state.iteration
        self.standing = state.resume.standing if state.resume else None
        self.writer.run = Run(state if is_own else None)
        with located(path):
            batches = positions.global_batches(self._net, self._param)
            optimizer.clipper.resume(state.resume, batches)
        if optimizer.loss_scale and state.resume and state.resume.loss_scale:
            optimizer.loss_scale.restore(state.resume.loss_scale)
        if self._gpu and state.resume and state.resume.algorithms:
            self._gpu.adopt_algorithms(state.resume.algorithms)

    def _start_writing(self, nets: list[NetPosition]) -> None:
        with self._net.context.trace.span("wait", "snapshot"):
            self.writer.join()
            self.writer.check(patient=True)
            snapshot = self._copy(nets)
        kind = "HDF5" if self.is_hdf5 else "binary proto"
        log.info("Snapshotting to %s file %s", kind, snapshot.state.weights_path)
        log.info("Snapshotting solver state to %s file %s", kind, snapshot.path)
        if also_binary := self._needs_binary_copy():
            path = snapshot.state.weights_path.removesuffix(".h5")
            log.info("Writing the weights for Caffe to %s", path)
        self.writer.start(snapshot, self._param.snapshot_prefix, also_binary=also_binary)
        self.saved_at = time.monotonic()

    def _copy(self, nets: list[NetPosition]) -> Snapshot:
        optimizer, param, net = self._optimizer, self._param, self._net
        to_host = self._net.context.engine.to_host
        weights_path, path = snapshot_files.paths(
            param.snapshot_prefix, optimizer.iteration, hdf5=self.is_hdf5
        )
        resume = Resume(
            param.type,
            net.cursor.seed,
            nets,
            ranks=self._communicator.ranks,
            global_batches=positions.global_batches(net, param),
            iter_size=param.iter_size,
            clip_iter_size=optimizer.clipper.iter_size,
            loss_scale=optimizer.loss_scale.save() if optimizer.loss_scale else None,
            algorithms=self._gpu.algorithms if self._gpu else {},
            is_averaged=bool(optimizer.average and optimizer.average.has_begun),
            standing=self.standing,
            settings=self._settings(),
        )
        arrays = net.space.history_blobs()
        if resume.is_averaged:
            arrays += [parameter.blob.values.read() for parameter in net.space.parameters]
        history = [to_host(array).copy() for array in arrays]
        state = SolverState(
            optimizer.iteration, optimizer.schedule.current_step, weights_path, history, resume
        )
        with optimizer.averaged([net]):
            weights = export_weights(net.name, net.nodes, diffs=param.snapshot_diff, copy=True)
        return Snapshot(path, state, weights)

    @property
    def _gpu(self) -> "CudaEngine | None":
        engine = self._net.context.engine
        return cast("CudaEngine", engine) if engine.on_device else None

    def _settings(self) -> dict[str, str]:
        return settings.of_solver(self._param) | self._net_settings

    @cached_property
    def _net_settings(self) -> dict[str, str]:
        return settings.of_nets(self._nets, self._param)

    def _layer_names(self) -> list[str]:
        return [node.name for node in self._net.nodes if node.layer.blobs]

    def _needs_binary_copy(self) -> bool:
        """Whether these are the final weights, and Caffe cannot load them from HDF5."""
        param = self._param
        is_final = self._optimizer.iteration >= param.max_iter
        is_encoded = is_final and self.is_hdf5 and hdf5.encoded_names(self._layer_names())
        return bool(is_encoded) and self._fits_binary(1 + param.snapshot_diff)

    def _fits_binary(self, copies: int) -> bool:
        return self._net.space.values.nbytes * copies < binaryproto.SIZE_LIMIT

    def _load(self, snapshot: Snapshot) -> SolverState:
        """Load weights and history on this rank, and return the rest of the state."""
        net, state, path = self._net, snapshot.state, snapshot.path
        history = net.space.history_blobs()
        trained = []  # the weights that training goes on from, if the weights file has others
        if state.resume and state.resume.is_averaged:
            blobs = (parameter.blob for parameter in net.space.parameters)
            trained = [net.context.engine.zeros(blob.count).reshape(blob.shape) for blob in blobs]
        history += trained
        if snapshot.weights:
            state.history = with_gains(state.history, net.nodes, net.space, snapshot.weights)
        if state.resume and state.resume.settings:
            with located(path):
                settings.require_same_dialects(state.resume.settings, self._settings())
            settings.log_changes(state.resume.settings, self._settings())
        with located(path):
            require(
                len(state.history) == len(history),
                f"has {len(state.history)} history blobs, but this net and solver type need "
                f"{len(history)}; to start from its weights alone, use --weights",
            )
            saved_type = state.resume.solver_type if state.resume else self._param.type
            require(
                saved_type == self._param.type,
                f'holds the history of solver type "{saved_type}", which means something else to '
                f'"{self._param.type}"; to start from its weights alone, use --weights',
            )
            for index, (target, saved) in enumerate(zip(history, state.history, strict=True)):
                require(
                    np.squeeze(saved).shape == np.squeeze(target).shape,
                    f"history blob {index} is {format_shape(saved.shape)}, "
                    f"but the net's parameter is {format_shape(target.shape)}",
                )
                with self._net.context.engine.filling(target) as host:
                    host[...] = saved.reshape(target.shape)
        if snapshot.weights:
            missing = load_weights([self._net.nodes], [(state.weights_path, snapshot.weights)])
            require(
                not missing,
                f"{state.weights_path}: has no weights for {', '.join(missing)}, "
                "so it is the snapshot of another net",
            )
        if trained:
            self._set_apart_average(trained, snapshot)
        return replace(state, history=[])

    def _set_apart_average(self, trained: list[np.ndarray], snapshot: Snapshot) -> None:
        """The net has been loaded with the average, and gets the `trained` weights instead."""
        if self._optimizer.average:
            self._optimizer.average.take_present_values()
        if snapshot.weights and snapshot.weights.is_edited:
            log.warning("Training goes on from the edited weights, which held the moving average")
            return
        for parameter, values in zip(self._net.space.parameters, trained, strict=True):
            parameter.blob.values.write()[...] = values

    def _check_before_training(self) -> None:
        check_writable(self._param.snapshot_prefix)
        folder = create_folder(self._param.snapshot_prefix)
        if (free := shutil.disk_usage(folder).free) < self._size:
            log.warning(
                "%s has %.1f MB free, and a snapshot needs %.1f MB",
                *(folder, free / 1e6, self._size / 1e6),
            )
        if self.is_hdf5:
            hdf5.warn_of_encoded_names(self._layer_names())
        copies = max(self._history_count, 1 + self._param.snapshot_diff)
        require(
            self.is_hdf5 or self._fits_binary(copies),
            "this net's snapshots exceed the 2 GiB of BINARYPROTO; use snapshot_format: HDF5",
        )
