"""A net: layers, blobs and parameters, run forward and backward."""

from collections.abc import Callable
from typing import Any

from mpicaffe.core.arena import create_pool
from mpicaffe.core.blob import Blob
from mpicaffe.core.context import EVERYTHING, Context, Everything
from mpicaffe.core.cursor import BatchCursor
from mpicaffe.core.parameters import Span
from mpicaffe.core.pool import Pool
from mpicaffe.core.storage import Storage
from mpicaffe.formats import schema
from mpicaffe.formats.contents import NetPosition
from mpicaffe.layers.data_base import DataLayer
from mpicaffe.net import precision, report
from mpicaffe.net.build import footprint
from mpicaffe.net.build.ownership import build_space
from mpicaffe.net.build.wiring import wire
from mpicaffe.net.places import in_layer, in_net
from mpicaffe.net.plan import make_plan
from mpicaffe.net.run.eager import Runner
from mpicaffe.net.sharding import Sharding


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
        self.cursor = BatchCursor(context, round_size or context.ranks, stream, is_test=is_test)
        self.sharding = Sharding(context, self.cursor, is_active=is_test or is_trained)
        with in_net(param, origin), self.sharding.setting_up():
            self.nodes, self.blobs = wire(param, context, self.cursor, forward_only=forward_only)
            self.outputs = self._unread_blobs()
            self.loss_weights = {
                blob: weight
                for node in self.nodes
                for blob, weight in zip(node.top, node.loss_weights, strict=True)
                if weight
            }
            self.is_fused = context.engine.fuses and not (debug or param.debug_info)
            self.steps = make_plan(self.nodes, self._visible_blobs(), fused=self.is_fused)
            footprint.check_net([step.routine for step in self.steps])
            self.space = build_space(self.nodes, lender.nodes if lender else [], context.engine)
            self.sharding.adopt(self.nodes)
        self.pool: Pool = lender.pool if lender else create_pool(context.engine)
        for step in self.steps:
            for storage in (*step.freed_after_forward, *step.freed_after_backward):
                storage.pool = self.pool
        self.runner = Runner(self)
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
                step.routine.reshape()

    def forward(self) -> float:
        """Returns the weighted sum of the losses."""
        losses = self.runner.forward_steps(self.steps)
        self.end_forward()
        loss = sum(losses, 0.0)
        return loss if isinstance(loss, float) else float(self.context.engine.to_host(loss))

    def end_forward(self) -> None:
        self.forwards += 1
        self.cursor.advance()
        self._publish()

    def backward(self, on_final: Callable[[Span], None] | None = None) -> None:
        """Add to the parameters' gradients, and pass on each span as soon as it is final."""
        self.begin_backward()
        self.runner.backward_steps(self.steps, on_final)
        self.end_backward()

    def begin_backward(self) -> None:
        for blob in self.loss_weights:
            blob.grads.clear()

    def end_backward(self) -> None:
        if self.debug_info:
            report.log_norms(self.space)
        self._publish()

    def is_result(self, blob: Blob) -> bool:
        """An output or a loss, whose values last after a pass."""
        return blob in self.loss_weights or blob in self.outputs.values()

    def position(self) -> NetPosition:
        records = {name: layer.position for name, layer in self.data_layers.items()}
        turn = 0 if self.cursor.is_test else self.cursor.turn
        return NetPosition(self.cursor.rounds, records, states=self.sharding.save(), turn=turn)

    def seek(self, position: NetPosition, seed: int) -> None:
        """Data layers that `position` does not name go to where whole rounds would have led."""
        self.cursor.seed, self.cursor.rounds = seed, position.rounds
        self.cursor.turn = turn = position.turn if position.turn < len(self.cursor.slots) else 0
        for name, layer in self.data_layers.items():
            estimate = position.rounds * self.cursor.round_size * layer.batch_size
            layer.seek(position.records.get(name, estimate), turn)
        self.sharding.load(position.states)

    def _publish(self) -> None:
        """Bring up to date the arrays that a user may be holding."""
        engine = self.context.engine
        if not (engine.is_mirrored if engine.on_device else Storage.is_any_exposed):
            return
        for blob in self._all_blobs:
            if blob.values.exposed or blob.grads.exposed:
                blob.values.publish()
                blob.grads.publish()

    def _visible_blobs(self) -> list[Blob] | Everything:
        if (names := self.context.visible) is EVERYTHING:
            return EVERYTHING
        return [
            *(blob for name, blob in self.blobs.items() if name in names or name in self.outputs),
            *self.loss_weights,
        ]

    def _unread_blobs(self) -> dict[str, Blob]:
        unread: set[str] = set()
        for node in self.nodes:
            unread.difference_update(node.layer.param.bottom)
            unread.update(node.layer.param.top)
        return {name: self.blobs[name] for name in sorted(unread)}
