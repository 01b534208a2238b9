"""Keeping the ranks of a script together, whichever way it feeds and updates its net."""

import zlib
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from mpicaffe.errors import require
from mpicaffe.layers.inputs import Input
from mpicaffe.layers.memory_data import MemoryData
from mpicaffe.log import log
from mpicaffe.net import Net
from mpicaffe.net.places import describe
from mpicaffe.parallel.reducer import Reducer
from mpicaffe.pycaffe.sharing import SharedBlobs


class _Report(NamedTuple):
    """What a rank tells the others at a call."""

    call: str
    batches: int  # how many the net has read
    arrays: list[int | None]  # a fingerprint for each MemoryData layer
    detail: Any


class NetHooks:
    """What a script's net calls around its passes. These do nothing, as suits a single rank."""

    def before_forward(self) -> None:
        pass

    def after_backward(self) -> None:
        pass

    def before_saving(self) -> None:
        pass


class RefuseLocalTraining(NetHooks):
    """For a TRAIN net outside a solver. Ranks that trained one each would exchange nothing."""

    def __init__(self, net: Net, shared: SharedBlobs, ranks: int) -> None:
        self._net, self._shared, self._ranks = net, shared, ranks
        self._weights: int | None = None  # a checksum, as of the last backward pass

    def after_backward(self) -> None:
        self.before_saving()
        self._weights, self._shared.changed = _checksum(self._net), False

    def before_saving(self) -> None:
        learned = self._net.space.learned.parameters
        if self._weights is None or self._shared.changed:
            return
        require(
            not any(parameter.blob.grads.exposed for parameter in learned)
            or self._weights == _checksum(self._net),
            f"{self._net.origin}: the script trains a caffe.Net by hand, which each of the "
            f"{self._ranks} ranks would do alone; use the net of a solver, whose backward() "
            "averages the gradients over the ranks, or run one process",
        )


class DataParallel(NetHooks):
    """For a solver's training net on several ranks, which all call each method together."""

    def __init__(self, net: Net, reducer: Reducer, shared: SharedBlobs) -> None:
        self._net, self._reducer, self._shared = net, reducer, shared
        self._communicator = net.context.communicator
        sources = [node for node in net.nodes if not node.bottom]
        self._memories = [node.layer for node in sources if isinstance(node.layer, MemoryData)]
        fed = all(isinstance(node.layer, Input | MemoryData) for node in sources)
        self._fed = sources if fed else []  # emptied by `compare_batches`
        self._reads_data = not all(isinstance(node.layer, Input) for node in sources)
        self._has_callbacks = False

    def begin(self, call: str, base_lr: float, *, has_callbacks: bool) -> None:
        """At a call of the solver, broadcast rank 0's weights if the script may have set any."""
        parameters = self._net.space.parameters
        touched = {
            index
            for index, parameter in enumerate(parameters)
            if (call == "bcast()" or self._shared.changed or parameter.blob.values.exposed)
            # Each rank's forward pass has just added to these, and the update averages them.
            and not (parameter.is_statistic and call == "apply_update()")
        }
        changes, rates, callbacks = zip(
            *self._meet(call, (touched, base_lr, has_callbacks)), strict=True
        )
        _require_one_rate(rates)
        self._has_callbacks = any(callbacks)
        for index in sorted(set().union(*changes)):
            self._net.context.broadcast_array(parameters[index].blob.values.modify().reshape(-1))
        self._shared.changed = False

    def after_on_start(self, base_lr: float) -> None:
        """A callback may have set new arrays, or another rate."""
        if self._has_callbacks:
            _require_one_rate(self._meet("an iteration of the solver", base_lr))

    def before_forward(self) -> None:
        """The ranks meet only if a layer needs the others, or to compare their arrays."""
        compares = any(layer.needs_comparing for layer in self._memories)
        if (compares or self._net.sharding.is_collective) and not self._shared.uses_own_storage:
            self._meet("net.forward()", None)

    def after_backward(self) -> None:
        """Give each rank the gradient of the global batch, which a script may apply itself."""
        if self._shared.uses_own_storage:  # a hook's own pass, in the middle of the solver's
            return
        space = self._net.space
        with self._shared.in_own_storage():
            if len(set(self._meet("net.backward()", _checksum(self._net)))) > 1:
                self._require_close_weights()
            self.compare_batches()
            self._reducer.submit_all()
            self._reducer.finish([])
            space.gradients /= self._communicator.ranks
            space.publish()
            self._net.sharding.end_round()

    def compare_batches(self) -> None:
        """After a forward pass. Only the first is looked at, so later ones pay nothing."""
        if not self._fed:
            return
        to_host, fed, self._fed = self._net.context.engine.to_host, self._fed, []
        own = [zlib.crc32(to_host(b.values.read()).tobytes()) for node in fed for b in node.top]
        if all(other == own for other in self._communicator.all_gather(own)):
            log.warning(
                "The script feeds %s the same batch on all %d ranks, which only repeat the work "
                "of one; give each its own, by caffe.solver_rank() and caffe.solver_count()",
                *(describe(fed[0].layer.param), self._communicator.ranks),
            )

    def _meet(self, call: str, detail: Any) -> list[Any]:
        """Check that all ranks make this call, and compare their arrays. Returns each `detail`."""
        batches = self._net.forwards if self._reads_data else 0
        own = _Report(call, batches, [layer.fingerprint for layer in self._memories], detail)
        reports = self._communicator.all_gather(own)
        for rank, report in enumerate(reports):
            require(
                report.call == reports[0].call,
                f"all ranks must drive a solver alike, but rank 0 calls {reports[0].call} "
                f"and rank {rank} calls {report.call}",
            )
            require(
                report.batches == reports[0].batches,
                f"solver.net has read {reports[0].batches} batch(es) on rank 0, but "
                f"{report.batches} on rank {rank}; call its forward() on all ranks, or use a "
                "test net",
            )
        for index, layer in enumerate(self._memories):
            fingerprints = {report.arrays[index] for report in reports}
            if None not in fingerprints:
                layer.read_whole(len(fingerprints) > 1)
        return [report.detail for report in reports]

    def _require_close_weights(self) -> None:
        """Hosts may round a script's own update differently; then all take rank 0's."""
        values, engine = self._net.space.values, self._net.context.engine
        own = engine.to_host(values).copy()
        with self._net.space.overwriting():
            self._net.context.broadcast_array(values)
        close = np.allclose(own, engine.to_host(values), rtol=1e-4, atol=1e-6, equal_nan=True)
        require(
            all(self._communicator.all_gather(close)),
            "the ranks ran forward() with different weights; write the same values on every "
            "rank, or call solver.step(0) after writing them, which hands out rank 0's",
        )


def _require_one_rate(rates: Iterable[float]) -> None:
    first, *others = rates
    for rank, rate in enumerate(others, 1):
        require(
            rate == first,
            f"solver.param.base_lr is {first:g} on rank 0, but {rate:g} on rank {rank}; "
            "all ranks must set it alike",
        )


def _checksum(net: Net) -> int:
    """Of all the weights. A plain sum is as fast as memory can be read."""
    net.context.engine.activate()
    net.space.claim()
    return int(net.space.values.view(np.uint64).sum())
