"""The part of an iteration that differs on a device, which the host must not stop to wait for."""

from typing import TYPE_CHECKING, Any, cast

import numpy as np

from mpicaffe.core.parameters import Span
from mpicaffe.formats.schema import SolverParameter
from mpicaffe.log import log
from mpicaffe.net import Net, precision
from mpicaffe.net.run.training import OnFinal, TrainingPass
from mpicaffe.solvers.sync import OnSummed, Sync

if TYPE_CHECKING:
    from mpicaffe.engines.cuda import CudaEngine

MOST_UNREAD = 1000  # losses


class DevicePasses:
    def __init__(self, net: Net, sync: Sync, param: SolverParameter) -> None:
        self._net, self._sync, self._param = net, sync, param
        self._engine = engine = cast("CudaEngine", net.context.engine)
        initial = precision.initial_loss_scale(net.param, engine.precision)
        self.loss_scale = engine.loss_scale(initial) if initial else None
        self._skipped = 0
        self._leash = engine.leash()
        self._losses = engine.zeros(MOST_UNREAD)
        self.unread = 0
        # A user's layer works on host copies of its parameters, which no other stream may change.
        self._has_own_layers = any(n.layer.blobs and not n.layer.is_built_in for n in net.nodes)
        self._pass = TrainingPass(net, sync.ends_bucket, debug_info=param.debug_info).run

    @property
    def is_full(self) -> bool:
        return self.unread == MOST_UNREAD

    def run(self, update: OnSummed | None) -> bool:
        """Run the net and submit its gradients. Returns whether `update` gets each bucket."""
        net, sync = self._net, self._sync
        self._engine.activate()
        self._leash.hold()
        on_host = self._has_own_layers or net.space.mirrored()
        overlap = self._param.layer_wise_reduce and not (net.debug_info or on_host)
        # One process has nothing to hide an update behind, and makes it in one launch.
        early = bool(update and overlap and sync.ranks > 1 and not self.loss_scale)
        sync.begin(update if early else None)
        held: list[Span] = []
        net.loss_scale = self.loss_scale.factor if self.loss_scale else 1
        try:
            self._losses[self.unread] = self._passes(sync.submit if overlap else held.append)
        finally:
            net.loss_scale = 1
        self.unread += 1
        if not overlap:
            net.space.claim()
        for span in held:
            sync.submit(span)
        return early

    def unscale(self) -> None:
        """Once the gradients are summed, so that all ranks see the same overflows."""
        if self.loss_scale:
            self.loss_scale.remove(self._net.space.gradients)

    def read_losses(self) -> list[float]:
        """Each iteration's since the last call, averaged over the ranks, which call it together."""
        own = self._engine.to_host(self._losses[: self.unread]).astype(float)
        self.unread = 0
        if self.loss_scale:
            factor, skipped = self.loss_scale.read()
            if skipped > self._skipped:
                log.info("Loss scale %g; %d overflowing step(s) skipped so far", factor, skipped)
            self._skipped = skipped
        with np.errstate(all="ignore"):
            return (np.mean(self._sync.gather(own), axis=0) / self._param.iter_size).tolist()

    def _passes(self, on_final: OnFinal) -> Any:
        count = self._param.iter_size
        loss = self._pass(on_final if count == 1 else None, first=True)
        for number in range(2, count + 1):
            loss = loss + self._pass(on_final if number == count else None, first=False)
        return loss
