"""An update rule, with its rate, clipping and loss scale, at work on a net's parameters."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, cast

import numpy as np

from mpicaffe.core.context import EVERYTHING
from mpicaffe.core.parameters import Span
from mpicaffe.engines import operations
from mpicaffe.layers.needs import Needs
from mpicaffe.net import Net, precision
from mpicaffe.optim.average import WeightAverage
from mpicaffe.optim.clipping import Clipper
from mpicaffe.optim.loss_scale import LossScale
from mpicaffe.optim.rules import Arrays, Factors, Granularity, Rule
from mpicaffe.optim.schedule import Schedule

if TYPE_CHECKING:
    from mpicaffe.engines.cuda import CudaEngine


class Optimizer:
    """It gets gradients that are summed over the ranks and over `iter_size` passes. Whether it
    runs during backward, and whether ranks shard its work, follows from its `granularity`.
    """

    def __init__(self, rule: Rule, schedule: Schedule, net: Net, *, is_watched: bool) -> None:
        """`is_watched` says that a user's code reads or writes the parameters on each rank."""
        param, context, engine = rule.param, net.context, net.context.engine
        self.iteration, self.rate = 0, 0.0
        self.schedule, self._rule, self._net = schedule, rule, net
        self.clipper = Clipper(param, engine, context.ranks)
        initial = engine.on_device and precision.initial_loss_scale(net.param, engine.precision)
        self.loss_scale = LossScale(cast("CudaEngine", engine), initial) if initial else None
        self._batches = context.ranks * param.iter_size
        self._tables: dict[tuple[int, int], operations.Table] = {}  # by a span's start and stop
        net.space.add_history(rule.history_size)
        self.average = WeightAverage(param.ema_decay, net) if param.ema_decay else None
        keep_step = param.snapshot_diff or context.visible is EVERYTHING
        rule.prepare(engine, keep_step=keep_step)
        self.granularity, needs = rule.granularity, net.sharding.needs.values()
        if param.clip_gradients >= 0 or self.loss_scale:
            self.granularity = Granularity.ALL
        elif keep_step or is_watched or any(Needs.OWN_WEIGHTS in n for n in needs):
            self.granularity = max(rule.granularity, Granularity.PARAMETER)

    def set_rate(self) -> None:
        self.rate = self.schedule.rate(self.iteration)
        self._rule.begin(self.iteration, self.rate)

    def update_all(self) -> None:
        space = self._net.space
        space.claim()
        self.update(space.learned, None, self.clipper.clip(space))
        if self.loss_scale:
            self.loss_scale.adjust()
        space.publish()

    def update(self, span: Span, addend: np.ndarray | None, clip_factor: float = 1.0) -> None:
        """Of a part of the space, to whose gradient `addend` has yet to be added."""
        rule = self._rule
        factors = Factors(self.iteration, self.rate, clip_factor / self._batches)
        if rule.granularity is Granularity.ELEMENT and isinstance(rule.op, operations.BucketUpdate):
            self._update_in_one_call(rule.op, span, addend, factors)
        else:
            self._update_each(span, addend, factors)
        if self.average:
            with self._net.context.trace.span("update", "moving average"):
                self.average.follow(span)

    def end_iteration(self) -> None:
        if self.average:
            self.average.end_iteration()
        self.iteration += 1

    def averaged(self, nets: Sequence[Net]) -> AbstractContextManager[None]:
        """Meanwhile those nets have the average, if there is one. Gather its shards first."""
        return self.average.used_by(nets) if self.average else nullcontext()

    def _update_each(self, span: Span, addend: np.ndarray | None, factors: Factors) -> None:
        rule, net = self._rule, self._net
        if self.loss_scale and self.loss_scale.overflowed[0]:
            return
        if addend is not None:
            net.space.gradients[span.start : span.stop] += addend
        for parameter, part in span.learned_parts():
            with net.context.trace.span("update", net.nodes[parameter.layer_index].name):
                rule.apply(parameter, self._arrays(part), factors)

    def _update_in_one_call(
        self, op: operations.BucketUpdate, span: Span, addend: np.ndarray | None, factors: Factors
    ) -> None:
        if (key := (span.start, span.stop)) not in self._tables:
            rows = [
                (part.start - span.start, part.stop - part.start, each.lr_mult, each.decay_mult)
                for each, part in span.learned_parts()
            ]
            self._tables[key] = op.tabulate(rows)
        decay, rate = self._rule.param.weight_decay, factors.rate
        numbers = factors.scale, *self._rule.corrected(decay, rate, factors.iteration)
        arrays = self._arrays(slice(span.start, span.stop))
        overflowed = self.loss_scale.overflowed if self.loss_scale else None
        with self._net.context.trace.span("update", f"{span.stop - span.start} values"):
            op.apply_table(self._tables[key], *arrays, *numbers, overflowed, addend)

    def _arrays(self, part: slice) -> Arrays:
        space = self._net.space
        return Arrays(space.values[part], space.gradients[part], [h[part] for h in space.history])
