"""clip_gradients."""

from mpicaffe.core.parameters import ParameterSpace
from mpicaffe.engines.base import Engine
from mpicaffe.formats.schema import SolverParameter
from mpicaffe.log import log


class Clipper:
    """A device scales its gradients itself, and the log hears of it when the host next waits."""

    def __init__(
        self, param: SolverParameter, engine: Engine, ranks: int, most_unlogged: int
    ) -> None:
        self._limit, self._engine, self._ranks = param.clip_gradients, engine, ranks
        self._norms, self._unlogged = engine.zeros(most_unlogged), 0

    def clip(self, space: ParameterSpace) -> float:
        """Returns the factor that the update has yet to apply to the summed gradients."""
        if self._limit < 0:
            return 1.0
        norm = self._engine.norm(space.gradients) / self._ranks
        if not self._engine.on_device:
            return self._factor(norm)
        space.gradients *= self._engine.xp.where(norm > self._limit, self._limit / norm, 1)
        self._norms[self._unlogged] = norm
        self._unlogged += 1
        return 1.0

    def catch_up(self) -> None:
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
