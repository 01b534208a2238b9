"""Running any range of a net's layers, with hooks between them, though some are fused."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np

from mpicaffe.core.blob import Blob
from mpicaffe.core.context import EVERYTHING
from mpicaffe.engines.layout import Shape
from mpicaffe.errors import UserError, format_shape, require
from mpicaffe.layers.python import Python
from mpicaffe.net import Net
from mpicaffe.net.node import Node
from mpicaffe.net.places import in_layer, in_net
from mpicaffe.net.plan import Step, make_plan
from mpicaffe.net.run.eager import OnFinal, Runner
from mpicaffe.pycaffe.gradients import Skipped

Hook = Callable[[int], object]
# The layers whose backward pass needs nothing from their forward pass.
_KEEP_NOTHING = ("Concat", "Flatten", "InnerProduct", "Reshape", "Silence", "Slice", "Split")


def publish(blobs: Iterable[Blob]) -> None:
    """Bring up to date the arrays that a script has kept."""
    for blob in blobs:
        blob.values.publish()
        blob.grads.publish()


class Passes(Runner):
    """Becomes the net's runner, so that a solver reaches the hooks too.

    For each fused step of the net's plan, a pass picks that step or those of a plain plan.
    """

    def __init__(self, net: Net) -> None:
        super().__init__(net)
        net.runner = self
        self.hooks: dict[str, list[Hook]] = defaultdict(list)
        self._by_hand: range | None = None  # the layers to run, unless a solver runs them all
        self._loss_gradients: dict[Blob, np.ndarray] = {}
        plain = {step.head: step for step in make_plan(net.nodes, EVERYTHING, fused=False)}
        self._parts = {
            step: [plain[node] for node in step.nodes] if step.nodes[1:] else [step]
            for step in net.steps
        }
        self._ran: dict[Node, Step] = {}  # whose forward pass a backward pass can follow
        self._tops = [blob for node in net.nodes for blob in node.top]
        self._top_shapes = {node: _shapes_of_tops(node) for node in net.nodes}
        self._parameters = [
            (node.layer, index, blob.shape)
            for node in net.nodes
            if not isinstance(node.layer, Python)
            for index, blob in enumerate(node.layer.blobs)
        ]
        self.skipped = Skipped(net)
        # As in Caffe, the diff of a loss is its weight, which a script may change.
        self._losses = {
            blob: node
            for node in net.nodes
            for blob, weight in zip(node.top, node.loss_weights, strict=True)
            if weight and not node.in_place and blob in net.outputs.values()
        }
        self._weigh(self._losses)

    def forward(self, first: int, last: int) -> float:
        self.check_shapes()
        with self._running(first, last):
            return self.net.forward()

    def backward(self, first: int, last: int) -> None:
        self._check_parameters()
        self.skipped.unmark()
        self.skipped.require_useful(range(first, last + 1))
        self._loss_gradients = {blob: blob.grads.read().copy() for blob in self._losses}
        try:
            with self._running(first, last):
                self.net.backward()
        finally:
            for blob, gradient in self._loss_gradients.items():
                blob.grads.write()[...] = gradient
            publish(self._loss_gradients)
            self._loss_gradients = {}
        self.skipped.mark()

    def reshape(self) -> None:
        self.check_shapes()
        for step in self.net.steps:
            if step.head.needs_reshape:  # the others keep what forward left for backward
                with in_net(self.net.param, self.net.origin), in_layer(step.head.layer.param):
                    self._reshape(step)

    def check_shapes(self) -> None:
        """Before a forward pass: kernels trust the shapes that they were prepared for."""
        self._check_parameters()
        self.skipped.unmark()
        if [blob.shape for blob in self._tops] != [*chain(*self._top_shapes.values())]:
            for node in filter(self._tops_changed, self.net.nodes):
                node.shaped_for = None

    def take_loss_weights(self) -> None:
        """Before a solver's passes: a loss weighs what the script has written to its diff."""
        for blob, node in self._losses.items():
            if blob.grads.exposed and not self._tops_changed(node):
                found = np.unique(blob.diff)
                require(
                    len(found) <= 1,
                    f'the diff of the loss of "{node.name}" is its weight, which a '
                    "solver needs to be one number",
                )
                if len(found) and found[0] != found.dtype.type(self.loss_weights[blob]):
                    self.loss_weights[blob] = float(found[0])

    def show_loss_weights(self) -> None:
        """After a solver's passes, which clear or scale the diffs of the losses."""
        self._weigh(self._losses)
        publish(self._losses)

    def forward_steps(self, steps: Iterable[Step]) -> list[Any]:
        def is_whole(step: Step) -> bool:
            # A backward pass by hand may start or end at any layer, and needs what each kept.
            may_be_cut = self._by_hand is not None and step.needs_backward
            return not (self.hooks or may_be_cut) and self._is_in_range(step)

        return super().forward_steps(self._pick(steps, is_whole))

    def backward_steps(self, steps: Sequence[Step], on_final: OnFinal | None = None) -> None:
        def is_whole(step: Step) -> bool:
            return step.needs_backward and self._ran.get(step.head) is step

        super().backward_steps(self._pick(steps, is_whole), on_final)

    def forward_step(self, step: Step) -> None:
        if step.routine.needs_reshape:
            self._reshape(step)
        if self._by_hand and _is_torn(step):
            raise UserError("an earlier blob was reshaped; call reshape(), or start before it")
        self._announce("before_forward", step.nodes)
        with self._trace.span("forward", step.head.name):
            step.forward()
        self._announce("after_forward", step.nodes)
        self._forget(step)
        self._ran |= dict.fromkeys(step.nodes, step)

    def backward_step(self, step: Step) -> None:
        require(
            self._is_in_range(step),
            "the solver ran it fused with the next layers; call forward() before a backward() "
            "that starts or ends between them",
        )
        for blob in self._loss_gradients.keys() & step.losses:
            blob.grads.write()[...] = self._loss_gradients[blob]
        self._announce("before_backward", step.nodes[::-1])
        if step.needs_backward:
            self._check_ready(step)
        super().backward_step(step)
        self._announce("after_backward", step.nodes[::-1])

    def _pick(self, steps: Iterable[Step], is_whole: Callable[[Step], bool]) -> list[Step]:
        picked: list[Step] = []
        for step in steps:
            parts = list(filter(self._is_in_range, self._parts[step]))
            picked += [step] if parts and is_whole(step) else parts
        return picked

    def _is_in_range(self, step: Step) -> bool:
        wanted = self._by_hand
        return wanted is None or all(node.layer.index in wanted for node in step.nodes)

    def _reshape(self, step: Step) -> None:
        before = _shapes_of_tops(step.head)
        step.head.shaped_for = None  # in case it fails half way
        step.routine.reshape()
        self._forget(step)
        if before != _shapes_of_tops(step.head):
            self._weigh(step.writes)

    def _forget(self, step: Step) -> None:
        """That its layers have run, and any that they were fused with."""
        for node in step.nodes:
            for each in self._ran[node].nodes if node in self._ran else ():
                del self._ran[each]
            self._top_shapes[node] = _shapes_of_tops(node)

    def _weigh(self, blobs: Iterable[Blob]) -> None:
        for blob in self._losses.keys() & blobs:
            blob.grads.write()[...] = self.loss_weights[blob]

    def _announce(self, moment: str, nodes: Iterable[Node]) -> None:
        for node in nodes:
            for hook in self.hooks.get(moment, ()):
                publish((*node.bottom, *node.top, *node.layer.blobs))
                hook(node.layer.index)

    def _check_ready(self, step: Step) -> None:
        """A kernel would read past the end of what an earlier forward pass left it."""
        node = step.head
        if self._by_hand is None or isinstance(node.layer, Python) or not node.bottom:
            return
        require(
            not (node.needs_reshape or self._tops_changed(node) or _is_torn(step)),
            "its blobs were reshaped; call forward() before backward()",
        )
        require(
            self._ran.get(node) is step or node.layer.param.type in _KEEP_NOTHING,
            "it has not run forward at this shape; call forward() before backward()",
        )

    def _tops_changed(self, node: Node) -> bool:
        return self._top_shapes[node] != _shapes_of_tops(node)

    def _check_parameters(self) -> None:
        for layer, index, shape in self._parameters:
            if (blob := layer.blobs[index]).shape != shape:
                raise UserError(
                    f'a parameter of the layer "{layer.param.name}" must stay '
                    f"{format_shape(shape)}, and was reshaped to {format_shape(blob.shape)}"
                )

    @contextmanager
    def _running(self, first: int, last: int) -> Iterator[None]:
        count = len(self.net.nodes)
        require(first >= 0 and last < count, f"the layers are numbered from 0 to {count - 1}")
        outer, self._by_hand = self._by_hand, range(first, last + 1)  # a hook may run a pass too
        try:
            yield
        finally:
            self._by_hand = outer


def _is_torn(step: Step) -> bool:
    """Whether a bottom has its values in common with a blob that has changed size."""
    return any(math.prod(blob.values.shape) != blob.count for blob in step.reads)


def _shapes_of_tops(node: Node) -> list[Shape]:
    return [blob.shape for blob in node.top]
