"""Running chains of layers in fewer passes over memory.

To add a fusion, subclass `Fusion` and list it in `FUSIONS`.
"""

import dataclasses
from collections.abc import Sequence, Set
from itertools import pairwise
from typing import cast

from mpicaffe.core.blob import Blob
from mpicaffe.engines.operations import SumSpec
from mpicaffe.layers.base import Blobs, Saves
from mpicaffe.layers.batch_norm import BatchNorm
from mpicaffe.layers.convolution import Convolution
from mpicaffe.layers.eltwise import Eltwise
from mpicaffe.layers.gradients import pass_on
from mpicaffe.layers.relu import ReLU
from mpicaffe.layers.scale import Scale
from mpicaffe.net.node import Node
from mpicaffe.net.plan.routines import Fusion, Routine
from mpicaffe.net.plan.softmax_loss import SoftmaxLoss


class ConvolutionReLU(Fusion):
    saves = Saves(bottoms=1, tops=1, rereads=True)

    @staticmethod
    def match(chain: Sequence[Node], seen: Set[Blob]) -> int:
        return 2 if type(chain[0].layer) is Convolution and _is_relu(chain[1:]) else 0

    def prepare(self) -> None:
        self._layer = layer = cast(Convolution, self.head.layer)
        self._op = layer.engine.prepare(dataclasses.replace(layer.op.spec, relu=True))

    @property
    def implementation(self) -> str:
        return self._op.name

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        self._layer.convolve(self._op, bottom[0], top[0])

    def backward(self, top: Blobs, bottom: Blobs) -> None:
        if bottom[0].count:  # a Filter layer may have left no samples
            _mask_gradient(self.nodes[-1], top[0])
            self._layer.differentiate(self._op, top[0], bottom[0], self.head.propagate_down[0])


class SumReLU(Fusion):
    """The end of a residual block."""

    saves = Saves(tops=1)

    @staticmethod
    def match(chain: Sequence[Node], seen: Set[Blob]) -> int:
        head = chain[0]
        is_sum = type(head.layer) is Eltwise and head.layer.is_plain_sum
        fits = is_sum and head.top[0] not in head.bottom and _passes_gradients_on(head)
        return 2 if fits and _is_relu(chain[1:]) else 0

    def prepare(self) -> None:
        self._op = self.head.layer.engine.prepare(SumSpec(relu=True))

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        form = self.nodes[-1].bottom[0].format
        first, second = (blob.values.read(*form) for blob in bottom)
        self._op.apply(first, second, top[0].values.write(*form))

    def backward(self, top: Blobs, bottom: Blobs) -> None:
        _mask_gradient(self.nodes[-1], top[0], also_for=bottom[1])
        pass_on(top[0].grads, bottom[0].grads, self.nodes[-1].bottom[0].format)


class BatchNormChain(Fusion):
    """BatchNorm, then a per-channel Scale, a ReLU, or both."""

    saves = Saves(bottoms=1)

    @staticmethod
    def match(chain: Sequence[Node], seen: Set[Blob]) -> int:
        head, length = chain[0], _norm_length(chain)
        if not length:
            return 0
        if cast(BatchNorm, head.layer).is_affine and head.top[0] in seen and not head.in_place:
            return 0  # it would leave the top's gradient unmasked
        length += _is_relu(chain[length:])
        return length if length > 1 else 0

    def prepare(self) -> None:
        self._norm = cast(BatchNorm, self.head.layer)
        self._learner = self.nodes[_norm_length(self.nodes) - 1].layer
        self._groups = self._norm.prepare(self.head.bottom, relu=_is_relu(self.nodes[-1:]))
        self.can_recompute = self._norm.op.can_recompute

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        self._norm.normalize(self._groups, bottom[0], top[0], self._learner)

    def recompute(self, bottom: Blobs, top: Blobs) -> None:
        form = self._norm.op.format
        x, y = bottom[0].values.read(*form), top[0].values.write(*form)
        for images, op in self._groups:
            op.recompute(x[images], y[images])

    def backward(self, top: Blobs, bottom: Blobs) -> None:
        self._norm.differentiate(self._groups, top[0], bottom[0], self._learner)


class BatchNormSumReLU(Fusion):
    """BatchNorm and any Scale, whose pass also adds a residual block's shortcut and rectifies."""

    saves = Saves(bottoms=1, tops=1)

    @staticmethod
    def match(chain: Sequence[Node], seen: Set[Blob]) -> int:
        length = _norm_length(chain)
        return length + 2 if 0 < length < len(chain) and SumReLU.match(chain[length:], seen) else 0

    def prepare(self) -> None:
        self._norm = cast(BatchNorm, self.head.layer)
        self._learner = self.nodes[-3].layer
        self._groups = self._norm.prepare(self.head.bottom, relu=False)
        self._sum = self._norm.engine.prepare(SumSpec(relu=True))

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        norm, (x, shortcut) = self._norm, bottom
        if len(self._groups) == 1 and norm.op.can_add:
            norm.normalize(self._groups, x, top[0], self._learner, shortcut)
        else:
            norm.normalize(self._groups, x, top[0], self._learner)
            y = top[0].values.modify(*norm.op.format)
            self._sum.apply(y, shortcut.values.read(*norm.op.format), y)

    def backward(self, top: Blobs, bottom: Blobs) -> None:
        _mask_gradient(self.nodes[-1], top[0], also_for=bottom[1])
        self._norm.differentiate(self._groups, top[0], bottom[0], self._learner)


# The first that matches is taken.
FUSIONS = (ConvolutionReLU, BatchNormSumReLU, BatchNormChain, SumReLU, SoftmaxLoss)


def fuse(nodes: Sequence[Node], visible: Set[Blob]) -> list[Routine]:
    users = [node for node in nodes if not node.layer.is_built_in]
    by_users = {blob for node in users for blob in (*node.bottom, *node.top)}
    seen = {*visible, *by_users}
    chains = [[nodes[0]]]
    for previous, node in pairwise(nodes):
        # A fusion skips the blob between two layers, and works in the diff of the second's top.
        is_hidden = seen.isdisjoint(previous.top) and by_users.isdisjoint(node.top)
        if _feeds(previous, node) and (node.in_place or is_hidden):
            chains[-1].append(node)
        else:
            chains.append([node])
    routines: list[Routine] = []
    for chain in chains:
        while chain:
            matches = (kind(chain[:n]) for kind in FUSIONS if (n := kind.match(chain, seen)))
            routines.append(next(matches, None) or Routine(chain[:1]))
            del chain[: len(routines[-1].nodes)]
    return routines


def _feeds(previous: Node, node: Node) -> bool:
    """Whether the one's only result goes to the other alone, and backward treats them alike."""
    return (
        len(previous.top) == 1
        and previous.top[0] in node.bottom
        and not any(previous.loss_weights)
        and node.layer.needs_backward == previous.layer.needs_backward
        and _passes_gradients_on(node)
    )


def _passes_gradients_on(node: Node) -> bool:
    return all(wanted == node.layer.needs_backward for wanted in node.propagate_down)


def _mask_gradient(relu: Node, top: Blob, also_for: Blob | None = None) -> None:
    """A ReLU's backward, in place."""
    form = relu.bottom[0].format
    dy, copy = top.grads.modify(*form), also_for.grads.write(*form) if also_for else None
    cast(ReLU, relu.layer).op.backward(top.values.read(*form), dy, dy, copy)


def _norm_length(chain: Sequence[Node]) -> int:
    """1 if the chain starts with a BatchNorm, and 2 if a Scale gives that its gain and shift."""
    norm = chain[0].layer
    if type(norm) is not BatchNorm or not _passes_gradients_on(chain[0]):
        return 0
    return 1 + (_is_channel_scale(chain[1:]) and not norm.is_affine)


def _is_relu(nodes: Sequence[Node]) -> bool:
    return any(
        type(node.layer) is ReLU and node.layer.param.relu_param.negative_slope == 0
        for node in nodes[:1]
    )


def _is_channel_scale(nodes: Sequence[Node]) -> bool:
    return any(
        type(node.layer) is Scale
        and len(node.bottom) == len(node.layer.blobs[0].shape) == 1
        and node.bottom[0].axis(node.layer.param.scale_param.axis) == 1
        for node in nodes[:1]
        if node.layer.blobs
    )
