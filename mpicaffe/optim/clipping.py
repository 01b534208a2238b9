"""Scaling the gradient down when its norm exceeds the solver's `clip_gradients`."""

from mpicaffe.core.parameters import ParameterSpace
from mpicaffe.engines.base import Engine
from mpicaffe.errors import require
from mpicaffe.formats.contents import Resume
from mpicaffe.formats.schema import SolverParameter
from mpicaffe.log import log

MOST_UNREAD = 1000  # iterations whose norms and losses may wait on a device


class Clipper:
    """A device scales its gradients itself, and the log hears of it when the host next waits.

    As in Caffe, the limit applies to the sum over the `iter_size` passes. So that a resume can
    split the same global batch in another way, `iter_size` here stays that of the run's start.
    Under `global_batch` the rank count decides the passes, so the limit applies to their mean.
    """

    def __init__(self, param: SolverParameter, engine: Engine, ranks: int) -> None:
        self._limit, self._engine, self._ranks = param.clip_gradients, engine, ranks
        self._passes = param.iter_size
        self._summed = 1 if param.global_batch else param.iter_size
        self.iter_size = self._summed if param.clip_gradients >= 0 else 0
        self._norms, self._unlogged = engine.zeros(MOST_UNREAD), 0

    def clip(self, space: ParameterSpace) -> float:
        """Returns the factor that the update has yet to apply to the summed gradients."""
        if self._limit < 0:
            return 1.0
        norm = self._engine.norm(space.gradients) / (self._ranks * self._passes / self.iter_size)
        if not self._engine.on_device:
            return self._factor(norm)
        space.gradients *= self._engine.xp.where(norm > self._limit, self._limit / norm, 1)
        self._norms[self._unlogged] = norm
        self._unlogged += 1
        return 1.0

    def resume(self, saved: Resume | None, global_batches: dict[str, int]) -> None:
        if not (saved and self.iter_size):
            return
        if global_batches:
            is_same_batch = saved.global_batches == global_batches
        else:
            is_same_batch = saved.ranks * saved.iter_size == self._ranks * self._passes
        require(
            saved.iter_size or not is_same_batch or saved.ranks == self._ranks,
            "does not record its iter_size, on which clip_gradients depends; first resume it on "
            f"{saved.ranks} rank(s) as it was written, up to a new snapshot",
        )
        is_kept = saved.clip_iter_size and (is_same_batch or saved.iter_size == self._passes)
        self.iter_size = saved.clip_iter_size if is_kept else self._summed
        if self.iter_size != self._summed:
            log.info("Clipping as with iter_size %d, with which the run began", self.iter_size)

    def log_unread(self) -> None:
        """Write the log's lines for the norms that a device still holds."""
        if self._unlogged:
            for norm in self._engine.to_host(self._norms[: self._unlogged]).tolist():
                self._factor(norm)
            self._unlogged = 0

    def _factor(self, norm: float) -> float:
        limit = self._limit
        if not norm > limit:
            return 1.0
        log.info(
            "Gradient clipping: scaling down gradients (L2 norm %g > %g) by scale factor %g",
            *(norm, limit, limit / norm),
        )
        return limit / norm
