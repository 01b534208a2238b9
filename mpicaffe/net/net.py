"""A net: layers, blobs and parameters, run forward and backward."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from mpicaffe.core.arena import create_pool
from mpicaffe.core.blob import Blob
from mpicaffe.core.context import Context
from mpicaffe.core.parameters import Span
from mpicaffe.core.pool import Pool
from mpicaffe.core.progress import Progress
from mpicaffe.errors import UserError
from mpicaffe.formats import schema
from mpicaffe.formats.contents import NetPosition
from mpicaffe.layers.data_base import DataLayer
from mpicaffe.net import footprint, precision, report
from mpicaffe.net.fusion import plan_steps
from mpicaffe.net.lifetimes import plan_releases
from mpicaffe.net.ownership import build_space
from mpicaffe.net.places import LayerError, in_layer, in_net, placed
from mpicaffe.net.sharding import Sharding
from mpicaffe.net.steps import Step
from mpicaffe.net.wiring import wire


class Net:
    def __init__(
        self,
        param: schema.NetParameter,
        context: Context,
        *,
        origin: str = "the net",
        round_size: int | None = None,
        stream: str = "train",
        lender: "Net | None" = None,
        debug: bool = False,
        forward_only: bool = False,
        is_trained: bool = False,
    ) -> None:
        """`origin` opens error messages. A test net gives its `test_iter` as `round_size`, a
        `stream` name for its random numbers, and the training net as `lender` of parameters.
        `debug` keeps layers unfused, so that `debug_info` can be switched on. A solver's own net
        `is_trained`.
        """
        context.engine.activate()
        self.param = param
        self.name = param.name
        self.context = context
        self.origin = origin
        self.debug_info = param.debug_info
        self.forwards = 0  # whole passes so far
        self.loss_scale: Any = 1  # backward's factor on the losses: a number, or one on the device
        precision.report_ignored(param, context.engine.precision)
        is_test = round_size is not None and not is_trained
        self.progress = Progress(context, round_size or context.ranks, stream, is_test=is_test)
        self.sharding = Sharding(context, self.progress, is_active=is_test or is_trained)
        with in_net(param, origin), self.sharding.setting_up():
            self.nodes, self.blobs = wire(param, context, self.progress, forward_only=forward_only)
            footprint.check_net(self.nodes)
            self.space = build_space(self.nodes, lender.nodes if lender else [], context.engine)
            self.sharding.adopt(self.nodes)
        fuse = context.engine.fuses and not (debug or param.debug_info)
        self.steps = plan_steps(self.nodes, fuse=fuse)
        self.outputs = self._unread_blobs()
        self.loss_weights = {blob: weight for step in self.steps for blob, weight in step.losses}
        self._pool: Pool = lender._pool if lender else create_pool(context.engine)
        if not context.keep_blobs:
            plan_releases(self.steps, [*self.outputs.values(), *self.loss_weights], self._pool)
        self.data_layers = {
            node.layer.param.top[0]: node.layer
            for node in self.nodes
            if isinstance(node.layer, DataLayer)
        }
        self._all_blobs = [
            *self.blobs.values(),
            *(blob for node in self.nodes for blob in node.layer.blobs),
        ]
        report.log_structure(self.nodes, self.outputs)

    def reshape(self) -> None:
        """Carry a change of input shape through the net now, instead of in the next forward."""
        for step in self.steps:
            with in_net(self.param, self.origin), in_layer(step.head.layer.param):
                step.reshape()

    def forward(self) -> float:
        """Returns the weighted sum of the losses."""
        losses = self.run_steps(self.steps)
        self.end_forward()
        return self._number(sum(losses, 0.0))

    def forward_step(self, step: Step) -> float:
        return self._number(sum(self._run_step(step), 0.0))

    def run_steps(self, steps: Sequence[Step]) -> list[Any]:
        """A part of forward. Returns its weighted losses, which on a device stay there."""
        self.context.engine.activate()
        with np.errstate(all="ignore"):
            return [loss for step in steps for loss in self._run_step(step)]

    def end_forward(self) -> None:
        self.count_forward()
        self._publish()

    def count_forward(self) -> None:
        self.forwards += 1
        self.progress.advance()

    @property
    def is_mirrored(self) -> bool:
        """Whether a user has a host copy of one of the blobs, which are on a device."""
        return self.context.engine.is_mirrored and any(
            blob.values.is_mirrored or blob.grads.is_mirrored for blob in self._all_blobs
        )

    def _number(self, loss: Any) -> float:
        return loss if isinstance(loss, float) else float(self.context.engine.to_host(loss))

    def _compute(self, step: Step) -> None:
        if step.head.needs_reshape:
            step.reshape()
        with self.context.trace.span("forward", step.head.name):
            step.forward()

    def _run_step(self, step: Step) -> Sequence[Any]:
        try:
            if step.head in self.sharding.escorted:
                self.sharding.forward(step.head, partial(self._compute, step))
            else:
                self._compute(step)
        except (UserError, MemoryError) as error:
            raise self._failure(step, error) from error.__cause__
        if self.debug_info:
            report.log_forward(step.head)
        for storage in step.after_forward:
            storage.release()
        if not step.losses:
            return ()
        sums = ((weight, blob.values.read().sum()) for blob, weight in step.losses)
        on_device = self.context.engine.on_device
        return [weight * (total if on_device else float(total)) for weight, total in sums]

    def backward(self, on_final: Callable[[Span], None] | None = None) -> None:
        """Add to the parameters' gradients, and pass on each span as soon as it is final."""
        self.context.engine.activate()
        for blob in self.loss_weights:
            blob.grads.clear()
        with np.errstate(all="ignore"):
            for step in reversed(self.steps):
                self.backward_step(step)
                if on_final:
                    self._pass_on(step, on_final)
        if self.debug_info:
            report.log_norms(self.space)
        self._publish()

    def backward_step(self, step: Step) -> None:
        if not step.needs_backward:
            return
        for blob, weight in step.losses:
            blob.grads.modify()[...] += weight * self.loss_scale
        try:
            with self.context.trace.span("backward", step.head.name):
                for earlier in step.before_backward:
                    earlier.repeat()
                if step.head in self.sharding.escorted:
                    self.sharding.backward(step.head, step.backward)
                else:
                    step.backward()
        except (UserError, MemoryError) as error:
            raise self._failure(step, error) from error.__cause__
        if self.debug_info:
            report.log_backward(step.head)
        for storage in step.after_backward:
            storage.release()

    def _pass_on(self, step: Step, on_final: Callable[[Span], None]) -> None:
        for node in reversed(step.nodes):
            if (span := self.space.spans.get(node.layer.index)) is not None:
                for parameter in span.parameters:
                    parameter.blob.grads.read()  # an untouched gradient becomes zeros
                on_final(span)

    def is_result(self, blob: Blob) -> bool:
        """An output or a loss, whose values last after a pass."""
        return blob in self.loss_weights or blob in self.outputs.values()

    def position(self) -> NetPosition:
        records = {name: layer.position for name, layer in self.data_layers.items()}
        turn = 0 if self.progress.is_test else self.progress.turn
        return NetPosition(self.progress.rounds, records, states=self.sharding.save(), turn=turn)

    def seek(self, position: NetPosition, seed: int) -> None:
        """Data layers that `position` does not name go to where whole rounds would have led."""
        self.progress.seed, self.progress.rounds = seed, position.rounds
        self.progress.turn = turn = position.turn if position.turn < len(self.progress.slots) else 0
        for name, layer in self.data_layers.items():
            estimate = position.rounds * self.progress.round_size * layer.batch_size
            layer.seek(position.records.get(name, estimate), turn)
        self.sharding.load(position.states)

    def _publish(self) -> None:
        for blob in self._all_blobs:
            if blob.values.exposed or blob.grads.exposed:
                blob.values.publish()
                blob.grads.publish()

    def _unread_blobs(self) -> dict[str, Blob]:
        unread: set[str] = set()
        for node in self.nodes:
            unread.difference_update(node.layer.param.bottom)
            unread.update(node.layer.param.top)
        return {name: self.blobs[name] for name in sorted(unread)}

    def _failure(self, step: Step, error: Exception) -> UserError:
        cause = f"out of memory: {error}" if isinstance(error, MemoryError) else error
        return placed(LayerError(step.head.layer.param, cause), self.param, self.origin)
