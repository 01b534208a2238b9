"""Update rules that users write. See docs/extending.md."""

from abc import ABCMeta
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import numpy as np

from mpicaffe.core.parameters import Parameter
from mpicaffe.engines.operations.update import regularize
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

    def apply(self, parameter: Parameter, arrays: Arrays, factors: Factors) -> None:
        weights, gradient, history = arrays
        decay = self.param.weight_decay * parameter.decay_mult
        regularize(self.engine.xp, weights, gradient, factors.scale, decay, self.is_l1)
        self._solver.iter = factors.iteration
        with self.engine.editing(gradient, *history) as (step, *past):
            step[...] = self._solver.compute_update(step, past, factors.rate * parameter.lr_mult)
        weights -= gradient
