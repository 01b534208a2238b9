"""Update rules that users write. See docs/extending.md."""

from abc import ABCMeta
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import numpy as np

from mpicaffe.core.parameters import Parameter
from mpicaffe.engines.base import Engine
from mpicaffe.engines.layout import Shape
from mpicaffe.engines.operations.update import regularize
from mpicaffe.errors import require
from mpicaffe.formats.schema import SolverParameter
from mpicaffe.optim.rules import RULES, Arrays, Factors, Rule

Kind = TypeVar("Kind", bound="type[UserSolver]")


class UserSolver(metaclass=ABCMeta):  # noqa: B024  (scripts' solvers register as its kind)
    """`mpicaffe.Solver`. All of its members are public."""

    history_size = 1  # arrays of state for each parameter
    iter = 0

    def __init__(self, param: SolverParameter) -> None:
        self.param = param

    def compute_update(
        self, gradient: np.ndarray, history: Sequence[np.ndarray], rate: float
    ) -> np.ndarray:
        """What to subtract from one parameter, given its mean gradient with weight decay."""
        raise NotImplementedError

    def update_weights(
        self,
        weights: np.ndarray,
        gradient: np.ndarray,
        history: Sequence[np.ndarray],
        rate: float,
        decay: float,
    ) -> None:
        """Instead of `compute_update`: change one parameter in place, weight decay included."""
        raise NotImplementedError


def register_solver(name: str) -> Callable[[Kind], Kind]:
    def add(kind: Kind) -> Kind:
        RULES.register(name)(partial(_UserRule, kind))
        return kind

    return add


class _UserRule(Rule):
    def __init__(self, kind: type[UserSolver], param: SolverParameter) -> None:
        super().__init__(param)
        self._solver = kind(param)
        self.history_size = self._solver.history_size
        self._sees_weights = kind.update_weights is not UserSolver.update_weights

    def prepare(self, engine: Engine, *, keep_step: bool) -> None:
        self.engine, self._keeps_step = engine, keep_step

    def apply(self, parameter: Parameter, arrays: Arrays, factors: Factors) -> None:
        weights, gradient, history = arrays
        rate = factors.rate * parameter.lr_mult
        decay = self.param.weight_decay * parameter.decay_mult
        self._solver.iter = factors.iteration
        if self._sees_weights:
            gradient *= factors.scale
            self._update_weights(parameter.blob.shape, arrays, rate, decay)
            return
        regularize(self.engine.xp, weights, gradient, factors.scale, decay, self.is_l1)
        with self.engine.editing(gradient, *history) as (step, *past):
            step[...] = self._solver.compute_update(step, past, rate)
        weights -= gradient

    def _update_weights(self, shape: Shape, arrays: Arrays, rate: float, decay: float) -> None:
        before = arrays.weights.copy() if self._keeps_step else None
        with self.engine.editing(arrays.weights, arrays.gradient, *arrays.history) as flat:
            weights, gradient, *history = (array.reshape(shape) for array in flat)
            update: Callable[..., object] = self._solver.update_weights
            result = update(weights, gradient, history, rate, decay)
            require(
                result is None or result is weights,
                f'update_weights of the solver "{self.param.type}" returns a value, '
                "but must change the weights in place, as in weights -= step",
            )
        if before is not None:
            arrays.gradient[...] = before - arrays.weights
