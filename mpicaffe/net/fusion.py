"""Running chains of in-place layers in fewer passes over memory.

Only in-place followers are fused, so every named blob ends up as it would have anyway. The
one exception is a BatchNorm before a sum, whose top nobody may read.
"""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import cast

from mpicaffe.core.blob import Blob
from mpicaffe.engines.operations import SumSpec
from mpicaffe.layers.batch_norm import BatchNorm
from mpicaffe.layers.convolution import Convolution
from mpicaffe.layers.eltwise import Eltwise
from mpicaffe.layers.relu import ReLU
from mpicaffe.layers.scale import Scale
from mpicaffe.net.device_steps import SoftmaxLoss
from mpicaffe.net.node import Node
from mpicaffe.net.steps import Step


class ConvolutionReLU(Step):
    def __init__(self, nodes: Sequence[Node]) -> None:
        super().__init__(nodes)
        self._convolution = cast(Convolution, nodes[0].layer)
        self._relu = cast(ReLU, nodes[1].layer)
        self.reshape()

    @staticmethod
    def length(chain: Sequence[Node]) -> int:
        return 2 if type(chain[0].layer) is Convolution and _is_relu(chain[1:]) else 0

    def reshape(self) -> None:
        super().reshape()
        spec = dataclasses.replace(self._convolution.op.spec, relu=True)
        self._op = self._convolution.engine.prepare(spec)

    def forward(self) -> None:
        self._convolution.convolve(self._op, self.head.bottom[0], self.head.top[0])
        self._relu.note_signs(self.head.top[0], in_place=True)

    def backward(self) -> None:
        self._relu.backward(self.head.top, [True], self.head.top)
        super().backward()


class SumReLU(Step):
    """The end of a residual block."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        super().__init__(nodes)
        self._relu = cast(ReLU, nodes[1].layer)
        self._op = self._relu.engine.prepare(SumSpec(relu=True))
        self.norm: BatchNormChain | None = None  # the step before, if it may leave its work to this
        self.reshape()

    @staticmethod
    def length(chain: Sequence[Node]) -> int:
        head = chain[0]
        if (
            type(head.layer) is not Eltwise
            or not head.layer.is_plain_sum
            or head.top[0] in head.bottom
        ):
            return 0
        return (
            2
            if head.propagate_down == [head.layer.needs_backward] * 2 and _is_relu(chain[1:])
            else 0
        )

    def reshape(self) -> None:
        super().reshape()
        self._format = self.head.top[0].format

    def forward(self) -> None:
        (first, second), top, form = self.head.bottom, self.head.top[0], self._format
        if self.norm and self.norm.is_postponed:
            self.norm.normalize(residual=(second if first is self.norm.head.top[0] else first, top))
        else:
            self._op.apply(
                first.values.read(*form), second.values.read(*form), top.values.write(*form)
            )
        self._relu.note_signs(top, in_place=True)

    def backward(self) -> None:
        (first, second), gradient, form = self.head.bottom, self.head.top[0].grads, self._format
        dy = gradient.modify(*form)
        self._relu.op.backward(self._relu.signs, dy, dy, second.grads.write(*form))
        if gradient.is_disposable:
            first.grads.take_over(gradient, *form)
        else:
            first.grads.write(*form)[...] = dy


class BatchNormChain(Step):
    """BatchNorm, then a per-channel Scale, a ReLU, or both."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        super().__init__(nodes)
        self._norm = cast(BatchNorm, nodes[0].layer)
        self._scale = nodes[1].layer if _is_channel_scale(nodes[1:]) else None
        self._norm.relu = _is_relu(nodes[-1:])
        self._leads_into_sum = self.is_postponed = False
        self.reshape()

    @staticmethod
    def length(chain: Sequence[Node]) -> int:
        head, norm = chain[0], chain[0].layer
        if type(norm) is not BatchNorm or norm.needs_backward != head.propagate_down[0]:
            return 0
        if norm.is_affine and norm.context.keep_blobs and not head.in_place:
            return 0  # it would leave the top's gradient unmasked
        length = 1 + (_is_channel_scale(chain[1:]) and not norm.is_affine)
        return length + _is_relu(chain[length:])

    def lead_into(self, step: SumReLU) -> None:
        """One kernel can normalise and add, if nobody sees what lies between."""
        fits = self.head.in_place and self.head.top[0] in step.head.bottom and not self.losses
        if fits and not self._norm.relu:
            step.norm, self._leads_into_sum = self, True

    def forward(self) -> None:
        self.is_postponed = (
            self._leads_into_sum and self.head.top[0].values.is_disposable and self._norm.can_add
        )
        if not self.is_postponed:
            self.normalize()

    def normalize(self, residual: tuple[Blob, Blob] | None = None) -> None:
        scale, norm = self._scale, self._norm
        affine = [scale.parameter(i) for i in range(len(scale.blobs))] if scale else []
        norm.normalize(self.head.bottom[0], self.head.top[0], affine or norm.own_affine(), residual)

    @property
    def can_repeat(self) -> bool:
        is_final = not self.nodes[-1].layer.top_is_overwritten[0]
        return self.needs_backward and is_final and self._norm.op.can_repeat

    def repeat(self) -> None:
        self._norm.repeat(self.head.top[0])

    def backward_reads(self) -> list[Blob]:
        return list(self._norm.backward_reads(self.head.bottom, self.head.top))

    def backward(self) -> None:
        self._norm.differentiate(self.head.top[0], self.head.bottom[0], self._scale or self._norm)


def plan_steps(nodes: Sequence[Node], *, fuse: bool) -> list[Step]:
    steps, start = [], 0
    while start < len(nodes):
        steps.append(_fused(nodes[start:]) if fuse else Step([nodes[start]]))
        start += len(steps[-1].nodes)
    for step, following in itertools.pairwise(steps):
        if isinstance(step, BatchNormChain) and isinstance(following, SumReLU):
            step.lead_into(following)
    return steps


def _fused(nodes: Sequence[Node]) -> Step:
    chain = [nodes[0]]
    for node in nodes[1:]:
        if not _continues(chain[-1], node):
            break
        chain.append(node)
    for kind in (ConvolutionReLU, SumReLU, BatchNormChain):
        length = kind.length(chain)
        if length > 1:
            return kind(chain[:length])
    return SoftmaxLoss(chain[:1]) if SoftmaxLoss.suits(chain[0]) else Step(chain[:1])


def _continues(previous: Node, node: Node) -> bool:
    needs_backward = previous.layer.needs_backward
    return (
        node.in_place
        and previous.top == node.bottom
        and not any(previous.loss_weights)
        and node.layer.needs_backward == node.propagate_down[0] == needs_backward
    )


def _is_relu(nodes: Sequence[Node]) -> bool:
    return any(
        type(node.layer) is ReLU and node.layer.param.relu_param.negative_slope == 0
        for node in nodes[:1]
    )


def _is_channel_scale(nodes: Sequence[Node]) -> bool:
    return any(
        type(node.layer) is Scale
        and len(node.layer.blobs[0].shape) == 1
        and node.bottom[0].axis(node.layer.param.scale_param.axis) == 1
        for node in nodes[:1]
    )
