"""The update rules, by the solver's `type`. The built-in ones' arithmetic is in the engines."""

import copy
import enum
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from mpicaffe.core.parameters import Parameter
from mpicaffe.core.registry import Registry
from mpicaffe.engines import operations
from mpicaffe.engines.base import Engine
from mpicaffe.engines.operations.update import regularize
from mpicaffe.errors import require
from mpicaffe.formats.schema import SolverParameter
from mpicaffe.log import log
from mpicaffe.optim.local_rates import check_local_rates, local_rate

RULES: Registry[Callable[[SolverParameter], "Rule"]] = Registry("solver type")
# By a solver's field that changes its rule: what makes the rule, if that field is given.
_VARIANTS: Registry[Callable[[SolverParameter], "Rule"]] = Registry("rule variant")


def rule_maker(param: SolverParameter) -> Callable[[SolverParameter], "Rule"]:
    plain = RULES[param.type]
    given = (field.name for field, _ in param.ListFields())
    return next((_VARIANTS[name] for name in given if name in _VARIANTS), plain)


class Granularity(enum.IntEnum):
    """How much of the summed gradient an update must see at once."""

    ELEMENT = 0  # so each rank can update a shard, and one kernel can update many parameters
    PARAMETER = 1  # so every rank updates everything, but can begin during backward
    ALL = 2  # so the update waits for the end of backward


class Factors(NamedTuple):
    """What is the same for all parameters in one update."""

    iteration: int
    rate: float  # the schedule's, before `lr_mult`
    scale: float  # turns the summed gradient into the clipped mean


class Arrays(NamedTuple):
    """The same flat part of each of the parameter space's arrays."""

    weights: np.ndarray
    gradient: np.ndarray
    history: Sequence[np.ndarray]


class Rule(ABC):
    """Its constructor checks its options, and needs no net."""

    history_size = 1  # arrays of state for each parameter
    granularity = Granularity.PARAMETER
    op: operations.Update | None = None  # the engine's kernel, if it has one

    def __init__(self, param: SolverParameter) -> None:
        require(
            param.regularization_type in ("L1", "L2") or not param.weight_decay,
            f'regularization_type must be "L1" or "L2", not "{param.regularization_type}"',
        )
        self.param, self.is_l1 = param, param.regularization_type == "L1"

    def prepare(self, engine: Engine, *, keep_step: bool) -> None:
        """With `keep_step`, `apply` must leave what it has subtracted in the gradient."""
        self.engine = engine

    def begin(self, iteration: int, rate: float) -> None:  # noqa: B027
        """Called before an iteration's updates, perhaps more than once."""

    def corrected(self, decay: float, rate: float, iteration: int) -> tuple[float, float]:
        """The weight decay and the rate that `op` gets."""
        return decay, rate

    @abstractmethod
    def apply(self, parameter: Parameter, arrays: Arrays, factors: Factors) -> None:
        """Update one parameter, or under `Granularity.ELEMENT` any part of it."""


class KernelRule(Rule):
    kernel: ClassVar[operations.UpdateRule]
    reads: ClassVar[tuple[str, ...]]  # of the solver's fields
    decays: ClassVar[tuple[str, ...]] = ()  # the fields that must lie in [0, 1)
    op: operations.Update

    def __init__(self, param: SolverParameter) -> None:
        super().__init__(param)
        require("momentum" in self.reads or not param.momentum, f"{param.type} takes no momentum")
        for field in ("momentum2", "rms_decay", "delta"):
            if field not in self.reads and param.HasField(field):
                log.warning("%s is ignored: %s does not use it", field, param.type)
        check_local_rates(param)
        for field in self.decays:
            require(0 <= getattr(param, field) < 1, f"{field} must be at least 0 and below 1")
        self._has_local_rates = param.larc or param.local_lr_auto
        self.granularity = Granularity.PARAMETER if self._has_local_rates else Granularity.ELEMENT

    def prepare(self, engine: Engine, *, keep_step: bool) -> None:
        param = self.param
        square_decay = param.rms_decay if "rms_decay" in self.reads else param.momentum2
        spec = operations.UpdateSpec(
            self.kernel, self.is_l1, param.momentum, square_decay, param.delta, keep_step
        )
        self.engine, self.op = engine, engine.prepare(spec)

    def apply(self, parameter: Parameter, arrays: Arrays, factors: Factors) -> None:
        engine, (weights, gradient, _) = self.engine, arrays
        scale, rate = factors.scale, factors.rate * parameter.lr_mult
        decay = self.param.weight_decay * parameter.decay_mult
        if self._has_local_rates:
            shift = self.local_rate_shift(arrays)
            local = local_rate(self.param, engine, weights, gradient, scale, factors.rate, shift)
            if engine.on_device:  # the kernel takes its rate from the host, which would wait for it
                regularize(engine.xp, weights, gradient, scale, decay, self.is_l1)
                gradient *= local
                scale, decay, rate = 1.0, 0.0, 1.0
            else:
                rate = float(local)
        self.op.apply(*arrays, scale, *self.corrected(decay, rate, factors.iteration))

    def local_rate_shift(self, arrays: Arrays) -> Any:
        """What is added to a parameter's local rate, before that meets the schedule's."""
        return 0


@RULES.register("SGD")
class SGD(KernelRule):
    kernel = "sgd"
    reads = ("momentum",)


@RULES.register("Nesterov")
class Nesterov(KernelRule):
    kernel = "nesterov"
    reads = ("momentum",)


@RULES.register("AdaGrad")
class AdaGrad(KernelRule):
    kernel = "adagrad"
    reads = ("delta",)


@RULES.register("RMSProp")
class RMSProp(KernelRule):
    kernel = "rmsprop"
    reads = ("rms_decay", "delta")
    decays = ("rms_decay",)


@RULES.register("AdaDelta")
class AdaDelta(KernelRule):
    kernel = "adadelta"
    reads = ("momentum", "delta")
    history_size = 2


@RULES.register("Adam")
class Adam(KernelRule):
    kernel: ClassVar[operations.UpdateRule] = "adam"
    reads = ("momentum", "momentum2", "delta")
    decays = ("momentum2",)
    history_size = 2

    def __init__(self, param: SolverParameter) -> None:
        super().__init__(param)
        require(abs(param.momentum) < 1, "momentum must be above -1 and below 1")

    def corrected(self, decay: float, rate: float, iteration: int) -> tuple[float, float]:
        param, steps = self.param, iteration + 1
        return decay, rate * math.sqrt(1 - param.momentum2**steps) / (1 - param.momentum**steps)


@RULES.register("AdamW", is_replaceable=True)
class AdamW(Adam):
    """As PyTorch's: the decay shrinks the weights directly, and never enters the history."""

    kernel = "adamw"

    def __init__(self, param: SolverParameter) -> None:
        if not param.HasField("momentum"):
            param = copy.deepcopy(param)
            param.momentum = 0.9
        super().__init__(param)

    def begin(self, iteration: int, rate: float) -> None:
        """The kernel adds `delta` before the squares' bias correction, and PyTorch after it."""
        delta = self.param.delta * math.sqrt(1 - self.param.momentum2 ** (iteration + 1))
        self.op.spec = replace(self.op.spec, delta=delta)

    def corrected(self, decay: float, rate: float, iteration: int) -> tuple[float, float]:
        """The kernel multiplies the decay by the rate, whose correction is not meant for it."""
        _, correction = super().corrected(decay, 1, iteration)
        return decay / correction, rate * correction
