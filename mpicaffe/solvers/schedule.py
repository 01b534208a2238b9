"""The learning rate policies."""

import math

from mpicaffe.errors import require, suggestion
from mpicaffe.formats.schema import SolverParameter
from mpicaffe.log import log

# Each policy, and the fields that it reads.
_POLICIES = {
    "fixed": (),
    "step": ("gamma", "stepsize"),
    "exp": ("gamma",),
    "inv": ("gamma", "power"),
    "multistep": ("gamma", "stepvalue"),
    "poly": ("power",),
    "sigmoid": ("gamma", "stepsize"),
}
_FIELDS = {field for fields in _POLICIES.values() for field in fields}


class Schedule:
    def __init__(self, param: SolverParameter) -> None:
        policy = param.lr_policy
        require(policy, "lr_policy is missing")
        require(
            policy in _POLICIES,
            f'unknown lr_policy "{policy}"{suggestion(policy, _POLICIES)}; '
            f"known: {', '.join(_POLICIES)}",
        )
        used = _POLICIES[policy]
        require(
            "stepsize" not in used or param.stepsize > 0, f'"{policy}" needs a stepsize above 0'
        )
        require("gamma" not in used or param.gamma >= 0, "gamma must not be negative")
        for field, _ in param.ListFields():
            if field.name in _FIELDS and field.name not in used:
                log.warning('%s is ignored: the "%s" policy does not use it', field.name, policy)
        self._param = param
        self.current_step = 0

    def rate(self, iteration: int) -> float:
        """Call once for each iteration, in order."""
        try:
            return self._param.base_lr * self._factor(iteration)
        except (OverflowError, ZeroDivisionError):
            return math.inf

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
                return (1 + param.gamma * iteration) ** -param.power
            case "poly":
                return max(0.0, 1 - iteration / param.max_iter) ** param.power
            case "sigmoid":
                return (1 + math.tanh(param.gamma * (iteration - param.stepsize) / 2)) / 2
        return 1.0
