"""Running any range of a net's layers, with hooks between them, though some are fused."""

import math
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from mpicaffe.core.blob import Blob
from mpicaffe.engines.layout import Shape
from mpicaffe.errors import UserError, format_shape, require
from mpicaffe.layers.batch_norm import BatchNorm
from mpicaffe.layers.python import Python
from mpicaffe.net import Net
from mpicaffe.net.node import Node
from mpicaffe.net.steps import Step
from mpicaffe.pycaffe.gradients import Skipped

Hook = Callable[[int], object]
# The layers whose backward pass needs nothing from their forward pass.
_KEEP_NOTHING = ("Concat", "Flatten", "InnerProduct", "Reshape", "Silence", "Slice", "Split")


def publish(blobs: Iterable[Blob]) -> None:
    """Bring up to date the arrays that a script has kept."""
    for blob in blobs:
        blob.values.publish()
        blob.grads.publish()


class Passes:
    """Takes over a net's steps. A solver still runs the net as before, and reaches the hooks."""

    def __init__(self, net: Net) -> None:
        self._net = net
        self.hooks: dict[str, list[Hook]] = defaultdict(list)
        self.by_hand: range | None = None  # the layers to run, unless a solver runs them all
        self.loss_gradients: dict[Blob, np.ndarray] = {}
        self._steps = [_DivisibleStep(step, self) for step in net.steps]
        net.steps = list(self._steps)
        self._parameters = [
            (node.layer, index, blob.shape)
            for node in net.nodes
            if not isinstance(node.layer, Python)
            for index, blob in enumerate(node.layer.blobs)
        ]
        self.skipped = Skipped(net)
        # As in Caffe, the diff of a loss is its weight, which a script may change.
        self._losses = {
            blob: weight
            for node in net.nodes
            for blob, weight in zip(node.top, node.loss_weights, strict=True)
            if weight and not node.in_place and blob in net.outputs.values()
        }
        self.weigh(self._losses)

    def forward(self, first: int, last: int) -> float:
        self.check_shapes()
        with self._running(first, last):
            return self._net.forward()

    def backward(self, first: int, last: int) -> None:
        self._check_parameters()
        self.skipped.unmark()
        self.skipped.require_useful(range(first, last + 1))
        self.loss_gradients = {blob: blob.grads.read().copy() for blob in self._losses}
        try:
            with self._running(first, last):
                self._net.backward()
        finally:
            for blob, gradient in self.loss_gradients.items():
                blob.grads.write()[...] = gradient
            publish(self.loss_gradients)
            self.loss_gradients = {}
        self.skipped.mark()

    def reshape(self) -> None:
        self.check_shapes()
        self._net.reshape()

    def check_shapes(self) -> None:
        """Before a forward pass: kernels trust the shapes that they were prepared for."""
        self._check_parameters()
        self.skipped.unmark()
        for step in self._steps:
            if step.tops_changed:
                step.head.shaped_for = None

    def take_loss_weights(self) -> None:
        """Before a solver's passes: a loss weighs what the script has written to its diff."""
        for step in self._steps:
            for index, (blob, weight) in enumerate(step.losses):
                if blob in self._losses and blob.grads.exposed and not step.tops_changed:
                    found = np.unique(blob.diff)
                    require(
                        len(found) <= 1,
                        f'the diff of the loss of "{step.head.name}" is its weight, which a '
                        "solver needs to be one number",
                    )
                    if len(found) and found[0] != found.dtype.type(weight):
                        self._losses[blob] = float(found[0])
                        step.losses[index] = blob, self._losses[blob]

    def show_loss_weights(self) -> None:
        """After a solver's passes, which clear or scale the diffs of the losses."""
        self.weigh(self._losses)
        publish(self._losses)

    def weigh(self, blobs: Iterable[Blob]) -> None:
        for blob in self._losses.keys() & blobs:
            blob.grads.write()[...] = self._losses[blob]

    def announce(self, moment: str, nodes: Iterable[Node]) -> None:
        for node in nodes:
            for hook in self.hooks.get(moment, ()):
                publish((*node.bottom, *node.top, *node.layer.blobs))
                hook(node.layer.index)

    def _check_parameters(self) -> None:
        for layer, index, shape in self._parameters:
            if (blob := layer.blobs[index]).shape != shape:
                raise UserError(
                    f'a parameter of the layer "{layer.param.name}" must stay '
                    f"{format_shape(shape)}, and was reshaped to {format_shape(blob.shape)}"
                )

    @contextmanager
    def _running(self, first: int, last: int) -> Iterator[None]:
        count = len(self._net.nodes)
        require(first >= 0 and last < count, f"the layers are numbered from 0 to {count - 1}")
        outer = self.by_hand, self._net.steps  # a hook may run a pass of its own
        self.by_hand = range(first, last + 1)
        self._net.steps = [step for step in self._steps if step.selected()]
        try:
            yield
        finally:
            self.by_hand, self._net.steps = outer


class _DivisibleStep(Step):
    """Runs fused where it can, and otherwise layer by layer."""

    def __init__(self, whole: Step, passes: Passes) -> None:
        self._whole = whole
        self._passes: Passes = weakref.proxy(passes)  # so that `del net` frees the memory at once
        self._parts = [Step([node]) for node in whole.nodes] if whole.nodes[1:] else [whole]
        super().__init__(whole.nodes)
        self.needs_backward = True  # backward hooks are called for every layer
        self._ran: set[Step] = set()  # those whose forward pass a backward pass can follow
        self._top_shapes = self._shapes_of_tops()
        head = self.head.layer
        self._rectifier = head if isinstance(head, BatchNorm) and head.relu else None

    @property
    def tops_changed(self) -> bool:
        return self._top_shapes != self._shapes_of_tops()

    def selected(self) -> list[Step]:
        wanted = self._passes.by_hand
        return [part for part in self._parts if wanted is None or part.head.layer.index in wanted]

    def reshape(self) -> None:
        if not self.head.needs_reshape:
            return  # and keep what the forward pass left for backward
        before, parts = self._shapes_of_tops(), self.selected()
        self.head.shaped_for = None  # in case it fails half way, or is not run now
        self._ran.clear()
        for part in [self._whole] if self._parts[0] in parts else parts:
            part.reshape()
        self._top_shapes = self._shapes_of_tops()
        if before != self._top_shapes:
            self._passes.weigh(self.head.top)

    def forward(self) -> None:
        passes, parts = self._passes, self.selected()
        if passes.by_hand and self._is_torn():
            raise UserError("an earlier blob was reshaped; call reshape(), or start before it")
        # A backward pass by hand may start or end at any layer, and needs what each kept.
        may_be_cut = passes.by_hand is not None and self._whole.needs_backward
        fused = parts == self._parts and not (passes.hooks or may_be_cut)
        parts = [self._whole] if fused else parts
        # Fusion has given the ReLU's work to the BatchNorm itself.
        if self._rectifier and parts[0].head is self.head and self._rectifier.relu != fused:
            self._rectifier.relu = fused
            self.head.reshape()
        for part in parts:
            passes.announce("before_forward", part.nodes)
            part.forward()
            passes.announce("after_forward", part.nodes)
        self._ran = {*parts} if self._whole in parts else self._ran - {self._whole} | {*parts}
        self._top_shapes = self._shapes_of_tops()

    def backward(self) -> None:
        passes, parts = self._passes, self.selected()
        if self._whole in self._ran and self._whole.needs_backward:
            require(
                parts == self._parts,
                "the solver ran it fused with the next layers; call forward() before a backward() "
                "that starts or ends between them",
            )
            parts = [self._whole]
        for blob, _ in self.losses:
            if blob in passes.loss_gradients:
                blob.grads.write()[...] = passes.loss_gradients[blob]
        for part in reversed(parts):
            passes.announce("before_backward", part.nodes[::-1])
            if part.needs_backward:
                self._check_ready(part)
                part.backward()
            passes.announce("after_backward", part.nodes[::-1])

    def _check_ready(self, part: Step) -> None:
        """A kernel would read past the end of what an earlier forward pass left it."""
        layer = part.head.layer
        if self._passes.by_hand is None or isinstance(layer, Python) or not part.head.bottom:
            return
        require(
            not (part.head.needs_reshape or self.tops_changed or self._is_torn()),
            "its blobs were reshaped; call forward() before backward()",
        )
        require(
            part in self._ran or layer.param.type in _KEEP_NOTHING,
            "it has not run forward at this shape; call forward() before backward()",
        )

    def _is_torn(self) -> bool:
        """Whether a bottom has its values in common with a blob that has changed size."""
        return any(math.prod(blob.values.shape) != blob.count for blob in self.head.bottom)

    def _shapes_of_tops(self) -> list[Shape]:
        return [blob.shape for blob in self.head.top]
