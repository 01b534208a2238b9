"""Running a plan's steps one after another."""

import weakref
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from mpicaffe.core.parameters import Span
from mpicaffe.errors import UserError
from mpicaffe.net import report
from mpicaffe.net.places import LayerError, placed
from mpicaffe.net.plan import Step

if TYPE_CHECKING:
    from mpicaffe.net.net import Net

OnFinal = Callable[[Span], None]  # gets each span of the gradients once it is complete


class Runner:
    def __init__(self, net: "Net") -> None:
        self.net: Net = weakref.proxy(net)  # so that `del net` frees the memory at once
        self.loss_weights = dict(net.loss_weights)  # a script may change them
        self._engine, self._trace = net.context.engine, net.context.trace
        self._sharding = net.sharding

    def forward_steps(self, steps: Iterable[Step]) -> list[Any]:
        """Returns their weighted losses, which on a device stay there."""
        self._engine.activate()
        losses = []
        with np.errstate(all="ignore"):
            for step in steps:
                try:
                    if step.head in self._sharding.escorted:
                        self._sharding.forward(step.head, partial(self.forward_step, step))
                    else:
                        self.forward_step(step)
                except (UserError, MemoryError) as error:
                    raise self._failure(step, error) from error.__cause__
                if self.net.debug_info:
                    report.log_forward(step.head)
                for storage in step.freed_after_forward:
                    storage.release()
                for blob in step.losses:
                    total = blob.values.read().sum()
                    weight = self.loss_weights[blob]
                    losses.append(weight * (total if self._engine.on_device else float(total)))
        return losses

    def backward_steps(self, steps: Sequence[Step], on_final: OnFinal | None = None) -> None:
        self._engine.activate()
        with np.errstate(all="ignore"):
            for step in reversed(steps):
                for blob in step.losses:
                    blob.grads.modify()[...] += self.loss_weights[blob] * self.net.loss_scale
                try:
                    self.backward_step(step)
                except (UserError, MemoryError) as error:
                    raise self._failure(step, error) from error.__cause__
                for storage in step.freed_after_backward:
                    storage.release()
                if on_final:
                    self._report_spans(step, on_final)

    def forward_step(self, step: Step) -> None:
        if step.routine.needs_reshape:
            step.routine.reshape()
        with self._trace.span("forward", step.head.name):
            step.forward()

    def backward_step(self, step: Step) -> None:
        if not step.needs_backward:
            return
        with self._trace.span("backward", step.head.name):
            if step.head in self._sharding.escorted:
                self._sharding.backward(step.head, step.backward)
            else:
                step.backward()
        if self.net.debug_info:
            report.log_backward(step.head)

    def _report_spans(self, step: Step, on_final: OnFinal) -> None:
        for node in reversed(step.nodes):
            if (span := self.net.space.spans.get(node.layer.index)) is not None:
                for parameter in span.parameters:
                    parameter.blob.grads.read()  # an untouched gradient becomes zeros
                on_final(span)

    def _failure(self, step: Step, error: Exception) -> UserError:
        cause = f"out of memory: {error}" if isinstance(error, MemoryError) else error
        return placed(LayerError(step.head.layer.param, cause), self.net.param, self.net.origin)
