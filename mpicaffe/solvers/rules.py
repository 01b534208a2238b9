"""Caffe's six solvers. Their arithmetic is in the engines."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar

import numpy as np

from mpicaffe.core.parameters import Span
from mpicaffe.engines import operations
from mpicaffe.engines.reference.update import regularize, step
from mpicaffe.errors import require
from mpicaffe.formats.schema import SolverParameter
from mpicaffe.log import log
from mpicaffe.solvers.local_rates import check_local_rates, local_rate
from mpicaffe.solvers.solver import Solver, register_solver

_RULE_FIELDS = ("momentum2", "rms_decay", "delta")


class _EngineSolver(Solver):
    rule: ClassVar[operations.UpdateRule]
    reads: ClassVar[tuple[str, ...]]
    decays: ClassVar[tuple[str, ...]] = ()  # the fields that must lie in [0, 1)

    def compute_update(
        self, gradient: np.ndarray, history: Sequence[np.ndarray], rate: float
    ) -> np.ndarray:
        return step(self._op.spec, gradient, history, self._corrected(rate))

    def _update(self, span: Span, addend: np.ndarray | None, clip_factor: float = 1.0) -> None:
        op, space = self._op, self.net.space
        is_plain = not (self._is_customised or self._needs_each_parameter())
        if not (is_plain and isinstance(op, operations.BucketUpdate)):
            super()._update(span, addend, clip_factor)
            return
        if (key := (span.start, span.stop)) not in self._tables:
            runs = [
                (part.start - span.start, part.stop - part.start, each.lr_mult, each.decay_mult)
                for each, part in span.learned_parts()
            ]
            self._tables[key] = op.tabulate(runs)
        scale = clip_factor / (self.sync.ranks * self.param.iter_size)
        numbers = scale, self.param.weight_decay, self._corrected(self._rate)
        part = slice(span.start, span.stop)
        arrays = space.values[part], space.gradients[part], [h[part] for h in space.history]
        overflowed = self._loss_scale.overflowed if self._loss_scale else None
        with self.context.trace.span("update", f"{span.stop - span.start} values"):
            op.apply_table(self._tables[key], *arrays, *numbers, overflowed, addend)

    def _needs_each_parameter(self) -> bool:
        return False

    @cached_property
    def _tables(self) -> dict[tuple[int, int], operations.Table]:
        return {}

    def _update_parameter(
        self,
        weights: np.ndarray,
        gradient: np.ndarray,
        history: Sequence[np.ndarray],
        scale: float,
        decay: float,
        rate: float,
    ) -> None:
        if self._is_customised:
            super()._update_parameter(weights, gradient, history, scale, decay, rate)
        else:
            self._op.apply(weights, gradient, history, scale, decay, self._corrected(rate))

    def _is_divisible(self) -> bool:
        nets = (self.net, *self.test_nets)
        owners = [node.layer for net in nets for node in net.nodes if node.layer.blobs]
        # A user's own layer may write to its weights.
        built_in = all(layer.is_built_in for layer in owners)
        needs_whole = (
            self._is_customised or self._op.spec.keep_step or self.param.clip_gradients >= 0
        )
        return built_in and not (needs_whole or self.param.larc or self.param.local_lr_auto)

    def _corrected(self, rate: float) -> float:
        return rate

    @cached_property
    def _is_customised(self) -> bool:
        return type(self).compute_update is not _EngineSolver.compute_update

    @cached_property
    def _op(self) -> operations.Update:
        param = self.param
        square_decay = param.rms_decay if self.rule == "rmsprop" else param.momentum2
        l1 = param.regularization_type == "L1"
        keep_step = param.snapshot_diff or self.context.keep_blobs
        spec = operations.UpdateSpec(
            self.rule, l1, param.momentum, square_decay, param.delta, keep_step
        )
        return self.context.engine.prepare(spec)

    @classmethod
    def check_options(cls, param: SolverParameter) -> None:
        super().check_options(param)
        if cls.compute_update is not _EngineSolver.compute_update:
            return
        require("momentum" in cls.reads or not param.momentum, f"{param.type} takes no momentum")
        for field in _RULE_FIELDS:
            if field not in cls.reads and param.HasField(field):
                log.warning("%s is ignored: %s does not use it", field, param.type)
        check_local_rates(param)
        for field in cls.decays:
            require(0 <= getattr(param, field) < 1, f"{field} must be at least 0 and below 1")


@register_solver("SGD")
class SGDSolver(_EngineSolver):
    rule = "sgd"
    reads = ("momentum",)

    def _needs_each_parameter(self) -> bool:
        return self.param.larc or self.param.local_lr_auto

    def _update_parameter(
        self,
        weights: np.ndarray,
        gradient: np.ndarray,
        history: Sequence[np.ndarray],
        scale: float,
        decay: float,
        rate: float,
    ) -> None:
        param, engine = self.param, self.context.engine
        if param.larc or param.local_lr_auto:
            local = local_rate(param, engine, weights, gradient, scale, self._rate)
            if engine.on_device:  # the kernel takes its rate from the host, which would wait for it
                regularize(engine.xp, weights, gradient, scale, decay, self._op.spec.l1)
                gradient *= local
                scale, decay, rate = 1.0, 0.0, 1.0
            else:
                rate = float(local)
        super()._update_parameter(weights, gradient, history, scale, decay, rate)


@register_solver("Nesterov")
class NesterovSolver(_EngineSolver):
    rule = "nesterov"
    reads = ("momentum",)


@register_solver("AdaGrad")
class AdaGradSolver(_EngineSolver):
    rule = "adagrad"
    reads = ("delta",)


@register_solver("RMSProp")
class RMSPropSolver(_EngineSolver):
    rule = "rmsprop"
    reads = ("rms_decay", "delta")
    decays = ("rms_decay",)


@register_solver("AdaDelta")
class AdaDeltaSolver(_EngineSolver):
    rule = "adadelta"
    reads = ("momentum", "delta")
    history_size = 2


@register_solver("Adam")
class AdamSolver(_EngineSolver):
    rule = "adam"
    reads = ("momentum", "momentum2", "delta")
    decays = ("momentum2",)
    history_size = 2

    @classmethod
    def check_options(cls, param: SolverParameter) -> None:
        super().check_options(param)
        require(abs(param.momentum) < 1, "momentum must be above -1 and below 1")

    def _corrected(self, rate: float) -> float:
        param, steps = self.param, self.iter + 1
        return rate * math.sqrt(1 - param.momentum2**steps) / (1 - param.momentum**steps)
