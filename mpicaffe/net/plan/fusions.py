"""Running chains of layers in fewer passes over memory.

To add a fusion, subclass `Fusion` and list it in `FUSIONS`.
"""

import dataclasses
import operator
from collections.abc import Callable, Sequence, Set
from itertools import pairwise
from typing import cast

from mpicaffe.core.blob import Blob
from mpicaffe.core.context import EVERYTHING
from mpicaffe.engines.operations import Pooling, SumSpec
from mpicaffe.formats import schema
from mpicaffe.layers.base import Blobs, Saves
from mpicaffe.layers.batch_norm import BatchNormBase
from mpicaffe.layers.convolution import Convolution
from mpicaffe.layers.eltwise import Eltwise
from mpicaffe.layers.gradients import pass_on
from mpicaffe.layers.relu import ReLU
from mpicaffe.layers.scale import Scale
from mpicaffe.layers.split import Split
from mpicaffe.net.node import Node
from mpicaffe.net.plan.routines import Fusion, Routine
from mpicaffe.net.plan.softmax_loss import SoftmaxLoss


def _is_convolution(node: Node) -> bool:
    """Under any of its names. A user's subclass may have passes of its own."""
    return isinstance(node.layer, Convolution) and node.layer.is_built_in


def _is_relu(node: Node) -> bool:
    return type(node.layer) is ReLU and node.layer.param.relu_param.negative_slope == 0


def _is_sum(node: Node) -> bool:
    is_sum = type(node.layer) is Eltwise and node.layer.is_plain_sum
    return is_sum and node.top[0] not in node.bottom and _passes_gradients_on(node)


def _is_norm(node: Node) -> bool:
    norm = node.layer
    if not (isinstance(norm, BatchNormBase) and norm.is_built_in and _passes_gradients_on(node)):
        return False
    # With a gain of its own it leaves its top's diff alone, where a ReLU would mask it.
    return not (norm.is_affine and norm.context.visible is EVERYTHING and not node.in_place)


def _is_norm_without_gain(node: Node) -> bool:
    return _is_norm(node) and not cast(BatchNormBase, node.layer).is_affine


def _is_norm_of_sums(node: Node) -> bool:
    norm = cast(BatchNormBase, node.layer)
    trains = _is_norm(node) and norm.needs_backward and norm.phase == schema.TRAIN
    return trains and norm.op.can_differentiate_sum and not norm.group_size


def _is_bare_norm_of_sums(node: Node) -> bool:
    return _is_norm_of_sums(node) and _is_norm_without_gain(node)


def _is_shared_in_two(node: Node) -> bool:
    is_pair = type(node.layer) is Split and len(node.top) == 2
    return is_pair and not any((*node.layer.top_is_overwritten, *node.loss_weights))


def _is_channel_scale(node: Node) -> bool:
    return (
        type(node.layer) is Scale
        and len(node.bottom) == 1 == len(node.layer.blobs[0].shape)
        and node.bottom[0].axis(node.layer.param.scale_param.axis) == 1
    )


def _is_max_pooling(node: Node) -> bool:
    """Of any number of axes, with a backward pass."""
    op, learns = node.layer.op, node.layer.is_built_in and node.layer.needs_backward
    return learns and len(node.top) == 1 and isinstance(op, Pooling) and op.spec.method == "max"


def _passes_gradients_on(node: Node) -> bool:
    return all(wanted == node.layer.needs_backward for wanted in node.propagate_down)


class ConvolutionReLU(Fusion):
    patterns: Sequence[Sequence[Callable[[Node], bool]]] = ([_is_convolution, _is_relu],)
    saves = Saves(bottoms=1, tops=1, rereads=True)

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


class ConvolutionReLUPooling(ConvolutionReLU):
    """Only the maxima get a gradient, and the pooling's top has their signs. So the convolution's
    top, often a net's largest blob, need not last until backward.
    """

    patterns = ([_is_convolution, _is_relu, _is_max_pooling],)

    def prepare(self) -> None:
        super().prepare()
        self._pooling, self.temporaries = self.nodes[-1].layer, self.nodes[-1].bottom

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        super().forward(bottom, self.temporaries)
        self._pooling.forward(self.temporaries, top)

    def backward(self, top: Blobs, bottom: Blobs) -> None:
        if bottom[0].count:
            form, (unpooled,) = top[0].format, self.temporaries
            dy = top[0].grads.modify(*form)
            cast(ReLU, self.nodes[1].layer).op.backward(top[0].values.read(*form), dy, dy)
            self._pooling.backward(top, [True], [unpooled])
            self._layer.differentiate(self._op, unpooled, bottom[0], self.head.propagate_down[0])


class SumReLU(Fusion):
    """The end of a residual block."""

    patterns = ([_is_sum, _is_relu],)
    saves = Saves(tops=1)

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

    patterns = (
        [_is_norm_without_gain, _is_channel_scale, _is_relu],
        [_is_norm_without_gain, _is_channel_scale],
        [_is_norm, _is_relu],
    )
    saves = Saves(bottoms=1)

    def prepare(self) -> None:
        self._norm = cast(BatchNormBase, self.head.layer)
        self._learner = self.nodes[_is_channel_scale(self.nodes[1])].layer
        self._groups = self._norm.prepare(self.head.bottom, relu=_is_relu(self.nodes[-1]))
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

    patterns: Sequence[Sequence[Callable[[Node], bool]]] = (
        [_is_norm_without_gain, _is_channel_scale, _is_sum, _is_relu],
        [_is_norm, _is_sum, _is_relu],
    )
    saves = Saves(bottoms=1, tops=1)

    def prepare(self) -> None:
        self._norm = cast(BatchNormBase, self.head.layer)
        self._learner = self.nodes[_is_channel_scale(self.nodes[1])].layer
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


class ResidualBlockEnd(BatchNormSumReLU):
    """The same, with any Split that leads to the next block. BatchNorm's first pass in backward
    also adds the Split's gradients and applies the ReLU.
    """

    patterns = (
        [_is_bare_norm_of_sums, _is_channel_scale, _is_sum, _is_relu, _is_shared_in_two],
        [_is_bare_norm_of_sums, _is_channel_scale, _is_sum, _is_relu],
        [_is_norm_of_sums, _is_sum, _is_relu, _is_shared_in_two],
        [_is_norm_of_sums, _is_sum, _is_relu],
    )
    saves = Saves(bottoms=1)

    def prepare(self) -> None:
        super().prepare()
        ((_, self._op),) = self._groups
        self._op.keep_signs()

    def backward(self, top: Blobs, bottom: Blobs) -> None:
        form, (source, shortcut) = self._op.format, bottom
        first, *others = sorted((blob.grads for blob in top), key=lambda part: part.is_cleared)
        more = others[0].read(*form) if others and not others[0].is_cleared else None
        # A sum left in a top's diff would count again in the next pass, if no reader writes there.
        pass_on(first, shortcut.grads, form)
        x, dy = source.values.read(*form), shortcut.grads.modify(*form)
        sums = self._op.backward_of_sum(x, dy, more, source.grads.write(*form))
        self._norm.learn(self._learner, [sums])


# The first that matches is taken.
FUSIONS = (
    ConvolutionReLUPooling,
    ConvolutionReLU,
    ResidualBlockEnd,
    BatchNormSumReLU,
    BatchNormChain,
    SumReLU,
    SoftmaxLoss,
)


def fuse(nodes: Sequence[Node], visible: Set[Blob]) -> list[Routine]:
    users = [node for node in nodes if not node.layer.is_built_in]
    by_users = {blob for node in users for blob in (*node.bottom, *node.top)}
    seen = {*visible, *by_users}
    chains = [list(nodes[:1])]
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
            routines.append(_first_routine(chain))
            del chain[: len(routines[-1].nodes)]
    return routines


def _first_routine(chain: Sequence[Node]) -> Routine:
    for fusion in FUSIONS:
        for tests in fusion.patterns:
            nodes = chain[: len(tests)]
            if len(nodes) == len(tests) and all(map(operator.call, tests, nodes)):
                return fusion(nodes)
    return Routine(chain[:1])


def _feeds(previous: Node, node: Node) -> bool:
    """Whether the one's only result goes to the other alone, and backward treats them alike."""
    return (
        len(previous.top) == 1
        and previous.top[0] in node.bottom
        and not any(previous.loss_weights)
        and node.layer.needs_backward == previous.layer.needs_backward
        and _passes_gradients_on(node)
    )


def _mask_gradient(relu: Node, top: Blob, also_for: Blob | None = None) -> None:
    """A ReLU's backward, in place."""
    form = relu.bottom[0].format
    dy, copy = top.grads.modify(*form), also_for.grads.write(*form) if also_for else None
    cast(ReLU, relu.layer).op.backward(top.values.read(*form), dy, dy, copy)
