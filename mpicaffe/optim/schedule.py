"""The learning rate policies."""

import math
from collections.abc import Callable
from numbers import Real
from typing import ClassVar

from mpicaffe.core.registry import Registry
from mpicaffe.errors import UserError, require
from mpicaffe.formats.added_fields import advice
from mpicaffe.formats.schema import SolverParameter
from mpicaffe.log import log

RateFunction = Callable[[SolverParameter, int], float]

# Each policy, and the fields that it reads.
_POLICIES = {
    "fixed": (),
    "step": ("gamma", "stepsize"),
    "exp": ("gamma",),
    "inv": ("gamma", "power"),
    "multistep": ("gamma", "stepvalue"),
    "poly": ("power",),
    "cosine": (),
    "sigmoid": ("gamma", "stepsize"),
}


class RatePolicy:
    """One that a fork or a plugin adds. It gives the rate itself, not a factor of `base_lr`."""

    fields: ClassVar[tuple[str, ...] | None] = ()  # of the solver, which it reads; None: any

    def __init__(self, param: SolverParameter) -> None:
        """Check those fields."""

    def rate(self, iteration: int) -> float:
        raise NotImplementedError


RATE_POLICIES: Registry[type[RatePolicy]] = Registry("lr_policy")


def register_lr_policy(name: str) -> Callable[[RateFunction], RateFunction]:
    """Public: see docs/extending.md."""
    require(name not in _POLICIES, f'lr_policy "{name}" is already registered')

    def add(function: RateFunction) -> RateFunction:
        @RATE_POLICIES.register(name)
        class UserPolicy(RatePolicy):
            fields = None

            def __init__(self, param: SolverParameter) -> None:
                self._param = param

            def rate(self, iteration: int) -> float:
                rate = function(self._param, iteration)
                require(
                    isinstance(rate, Real) and 0 <= float(rate) < math.inf,
                    f'the lr_policy "{name}" gives {rate!r} at iteration {iteration}, '
                    "but a rate must be a finite number, and at least 0",
                )
                return float(rate)

        return function

    return add


class Schedule:
    def __init__(self, param: SolverParameter) -> None:
        policy = param.lr_policy
        require(policy, "lr_policy is missing")
        known = _POLICIES | {name: RATE_POLICIES[name].fields for name in RATE_POLICIES}
        if policy not in known:
            # In lower case, or "Cosine" would be taken for the fork's layer of that name.
            hint = f"{advice(policy.lower(), known)}; known: {', '.join(known)}"
            raise UserError(f'unknown lr_policy "{policy}"{hint}')
        self._added = None if policy in _POLICIES else RATE_POLICIES[policy](param)
        self._warmup = max(0, param.rampup_interval, param.warmup_iter)
        unused: set[str] = set()
        if (read := known[policy]) is not None:
            unused = {field for fields in known.values() for field in fields or ()} - set(read)
            if self._added and not self._warmup:
                unused.add("base_lr")
        require(policy != "step" or param.stepsize > 0, '"step" needs a stepsize above 0')
        require(
            policy not in ("step", "exp", "multistep") or param.gamma >= 0,
            f'gamma must not be negative with "{policy}": the rate would change its sign',
        )
        require(
            policy != "inv" or 1 + param.gamma * max(0, param.max_iter - 1) > 0,
            '"inv" needs 1 + gamma * iteration to stay above 0 until max_iter',
        )
        for field, _ in param.ListFields():
            if field.name in unused:
                log.warning('%s is ignored: the "%s" policy does not use it', field.name, policy)
        require(param.min_lr >= 0, "min_lr must not be negative")
        require(
            param.rampup_interval <= 0 or param.warmup_iter <= 0,
            "give rampup_interval or warmup_iter, not both",
        )
        for start, length in (("rampup_lr", "rampup_interval"), ("warmup_start_lr", "warmup_iter")):
            if getattr(param, start) and getattr(param, length) <= 0:
                log.warning("%s is ignored without %s", start, length)
        if self._warmup > param.max_iter > 0:
            log.warning(
                "The warm-up of %d iterations outlasts max_iter, %d, and never gets to base_lr",
                *(self._warmup, param.max_iter),
            )
        self._param = param
        self.current_step = 0

    def rate(self, iteration: int) -> float:
        """Call once for each iteration, in order."""
        param = self._param
        if iteration < self._warmup:
            rate = self._rising(iteration)
        elif self._added:
            rate = self._added.rate(iteration)
        else:
            floor = param.min_lr if param.lr_policy in ("poly", "cosine") else 0
            try:
                rate = (param.base_lr - floor) * self._factor(iteration) + floor
            except (OverflowError, ZeroDivisionError):
                return math.inf
        return max(rate, param.min_lr) if param.min_lr else rate

    def _rising(self, iteration: int) -> float:
        param = self._param
        if param.rampup_interval > 0:
            start, share = param.rampup_lr, (iteration / param.rampup_interval) ** 2
        else:
            start, share = param.warmup_start_lr, iteration / param.warmup_iter
        return start + (param.base_lr - start) * share

    def _factor(self, iteration: int) -> float:
        param = self._param
        match param.lr_policy:
            case "step":
                self.current_step = iteration // param.stepsize
                return param.gamma**self.current_step
            case "multistep":
                remaining = param.stepvalue[self.current_step :]
                if remaining and iteration >= remaining[0]:
                    self.current_step += 1
                    log.info(
                        "MultiStep Status: Iteration %d, step = %d", iteration, self.current_step
                    )
                return param.gamma**self.current_step
            case "exp":
                return param.gamma**iteration
            case "inv":
                return max(0.0, 1 + param.gamma * iteration) ** -param.power
            case "poly":
                return max(0.0, 1 - iteration / param.max_iter) ** param.power
            case "cosine":
                require(param.max_iter, 'the lr_policy "cosine" needs max_iter, at which it ends')
                length = param.max_iter - self._warmup
                progress = min(1, (iteration - self._warmup) / length) if length > 0 else 1
                return (1 + math.cos(math.pi * progress)) / 2
            case "sigmoid":
                return (1 + math.tanh(param.gamma * (iteration - param.stepsize) / 2)) / 2
        return 1.0
