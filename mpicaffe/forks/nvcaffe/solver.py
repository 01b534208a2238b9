"""NVCaffe's SGD: policies for the momentum and the weight decay, and `larc_turbo`."""

import copy
import math
from dataclasses import replace
from typing import Any

from mpicaffe.errors import require
from mpicaffe.log import log
from mpicaffe.optim.rules import RULES, SGD, Arrays, Rule

# For each quantity: its policies, and the fields that they read.
_POLICIES: dict[str, dict[str, tuple[str, ...]]] = {
    "momentum": {"fixed": (), "poly": ("max_momentum", "momentum_power"), "opt": ("max_momentum",)},
    "weight_decay": {"fixed": (), "poly": ("max_weight_decay", "weight_decay_power")},
}
_TURBO_GAIN, _TURBO_MEMORY = 0.9, 0.95


def create_rule(param: Any) -> Rule:
    wanted = []
    for quantity, policies in _POLICIES.items():
        name = f"{quantity}_policy"
        policy = getattr(param, name)
        require(policy in policies, f'unknown {name} "{policy}"; known: {", ".join(policies)}')
        for field in policies["poly"]:
            if field in policies[policy]:
                require(getattr(param, field) >= 0, f"{field} must not be negative")
            elif param.HasField(field):
                log.warning('%s is ignored: the %s "%s" does not use it', field, name, policy)
        if policy != "fixed":
            wanted.append(name)
    if param.larc_turbo and param.larc:
        wanted.append("larc_turbo")
    elif param.larc_turbo:
        log.warning("larc_turbo is ignored without larc: true")
    if not wanted:
        return RULES[param.type](param)
    require(param.type == "SGD", f"{wanted[0]} works with the SGD solver only")
    return ScheduledSGD(param)


class ScheduledSGD(SGD):
    """Its `param` is a copy that has the present momentum and weight decay."""

    def __init__(self, param: Any) -> None:
        super().__init__(copy.deepcopy(param))
        self._given = param
        self._is_turbo = param.larc and param.larc_turbo
        self.history_size = 1 + self._is_turbo

    def begin(self, iteration: int, rate: float) -> None:
        given = self._given
        progress = min(1, iteration / max(1, given.max_iter))
        momentum, decay = given.momentum, given.weight_decay
        if given.momentum_policy == "poly":
            momentum += (given.max_momentum - momentum) * progress**given.momentum_power
        elif given.momentum_policy == "opt":
            most = given.max_momentum if given.HasField("max_momentum") else math.inf
            momentum = min((1 - math.sqrt(max(0, rate)) / 2) ** 2, most)
        if given.weight_decay_policy == "poly":
            decay += (given.max_weight_decay - decay) * progress**given.weight_decay_power
        self.param.momentum, self.param.weight_decay = momentum, decay
        self.op.spec = replace(self.op.spec, momentum=self.param.momentum)

    def local_rate_shift(self, arrays: Arrays) -> Any:
        """By the running mean of the cosine between gradient and history. That number is the
        first of a second history, so that snapshots hold it.
        """
        if not self._is_turbo:
            return 0
        _, gradient, (history, kept) = arrays
        norms = self.engine.norm(gradient) * self.engine.norm(history)
        cosine = (gradient * history).sum() / (norms + (norms == 0))
        kept[:1] = _TURBO_MEMORY * kept[:1] + (1 - _TURBO_MEMORY) * cosine
        return -_TURBO_GAIN * kept[0]
