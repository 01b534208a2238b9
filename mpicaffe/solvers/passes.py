"""One iteration's forward and backward passes, and the sum of their gradients over the ranks."""

from typing import TYPE_CHECKING, Any, cast

import numpy as np

from mpicaffe.core.parameters import Span
from mpicaffe.formats.schema import SolverParameter
from mpicaffe.log import log
from mpicaffe.net import Net
from mpicaffe.net.run.training import OnFinal, TrainingPass
from mpicaffe.optim.clipping import MOST_UNREAD
from mpicaffe.optim.optimizer import Optimizer
from mpicaffe.optim.rules import Granularity
from mpicaffe.parallel.reducer import Reducer
from mpicaffe.solvers.divergence import DivergenceCheck

if TYPE_CHECKING:
    from mpicaffe.engines.cuda import CudaEngine


class Passes:
    """The host does not stop to wait for a device, so there the losses pile up until read."""

    def __init__(
        self,
        net: Net,
        param: SolverParameter,
        optimizer: Optimizer,
        reducer: Reducer,
        divergence: DivergenceCheck,
    ) -> None:
        self._net, self._param, self._optimizer, self._reducer = net, param, optimizer, reducer
        self._divergence, self._engine = divergence, net.context.engine
        self._on_device = self._engine.on_device
        self._losses = self._engine.zeros(MOST_UNREAD) if self._on_device else np.zeros(1)
        self.unread = 0  # iterations
        self._pass = TrainingPass(net, reducer.starts_exchange, debug_info=param.debug_info)
        if self._on_device:
            self._throttle = cast("CudaEngine", self._engine).throttle()
            self._has_user_parameters = has_user_parameters(net)
            self._may_autotune = param.autotune
        elif param.autotune:
            log.warning("autotune is ignored: it chooses among cuDNN's algorithms, on a GPU")

    @property
    def must_be_read(self) -> bool:
        return self.unread == len(self._losses)

    def run(self, *, may_update: bool) -> bool:
        """Submit the gradients to the reducer. Returns whether it goes on to update them."""
        net, reducer, optimizer = self._net, self._reducer, self._optimizer
        # debug_info must see each gradient before an update uses it up.
        overlaps = self._param.layer_wise_reduce and not net.debug_info
        updates = may_update and optimizer.granularity < Granularity.ALL
        if self._on_device:
            self._engine.activate()
            if self._may_autotune:
                self._autotune()
            self._throttle.wait()
            # Users work on host copies of parameters, which a second stream must not change.
            overlaps = overlaps and not (self._has_user_parameters or net.space.mirrored())
            # One GPU has no exchange to hide an update behind, and makes it in one launch.
            updates = updates and overlaps and net.context.ranks > 1
        reducer.begin(optimizer.update if updates else None)
        held: list[Span] = []
        net.loss_scale = optimizer.loss_scale.factor if optimizer.loss_scale else 1
        try:
            loss = self._accumulate(reducer.submit if overlaps else held.append)
        finally:
            net.loss_scale = 1
        self._losses[self.unread] = loss
        if not overlaps:
            net.space.claim()
        for span in held:
            reducer.submit(span)
        return updates

    def finish(self, votes: list[float]) -> list[float]:
        """Wait for the reducer. Returns the mean of the ranks' `votes`."""
        if not self._on_device:  # the loss is at hand, and travels with them
            loss = self._losses[0] / self._param.iter_size
            self._losses[0], *votes = self._reducer.finish([loss, *votes])
        else:
            votes = self._reducer.finish(votes)
        if loss_scale := self._optimizer.loss_scale:  # after the sum, so all see any overflow
            loss_scale.remove(self._net.space.gradients)
        self.unread += 1
        return votes

    def read_losses(self) -> list[float]:
        """Each iteration's since the last call, averaged over the ranks, which call it together."""
        count, self.unread = self.unread, 0
        if not (self._on_device and count):
            return self._losses.tolist() if count else []
        own = self._engine.to_host(self._losses[:count]).astype(float)
        if self._optimizer.loss_scale:
            self._optimizer.loss_scale.log_skipped()
        by_rank = self._net.context.communicator.all_gather(own)
        with np.errstate(all="ignore"):
            return (np.mean(by_rank, axis=0) / self._param.iter_size).tolist()

    def _autotune(self) -> None:
        """Not before the first pass, since a snapshot may bring choices. All take rank 0's."""
        engine, world = cast("CudaEngine", self._engine), self._net.context.communicator
        engine.adopt_algorithms(world.broadcast({} if world.rank else engine.time_algorithms()))
        self._may_autotune = False

    def _accumulate(self, on_final: OnFinal) -> Any:
        """The sum of the losses of `iter_size` passes, of which the last completes the gradient."""
        count, note = self._param.iter_size, self._divergence.note
        total: Any = None
        for number in range(1, count + 1):
            report = on_final if number == count else None
            loss = self._pass.run(report, first=number == 1, on_loss=note)
            total = loss if total is None else total + loss
        return total


def has_user_parameters(*nets: Net) -> bool:
    """Whether a user's layer has parameters, which it may read or write at any time."""
    return any(n.layer.blobs and not n.layer.is_built_in for net in nets for n in net.nodes)
