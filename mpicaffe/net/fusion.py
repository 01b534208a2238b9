"""Running chains of in-place layers in fewer passes over memory.

Only in-place followers are fused, so every named blob ends up as it would have anyway.
"""

import dataclasses
from collections.abc import Sequence
from typing import cast

from mpicaffe.layers.batch_norm import BatchNorm
from mpicaffe.layers.convolution import Convolution
from mpicaffe.layers.relu import ReLU
from mpicaffe.layers.scale import Scale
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


class BatchNormChain(Step):
    """BatchNorm, then a per-channel Scale, a ReLU, or both."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        super().__init__(nodes)
        self._norm = cast(BatchNorm, nodes[0].layer)
        self._scale = nodes[1].layer if _is_channel_scale(nodes[1:]) else None
        self.reshape()

    @staticmethod
    def length(chain: Sequence[Node]) -> int:
        head = chain[0]
        if type(head.layer) is not BatchNorm or head.layer.needs_backward != head.propagate_down[0]:
            return 0
        length = 1 + _is_channel_scale(chain[1:])
        return length + _is_relu(chain[length:])

    def reshape(self) -> None:
        super().reshape()
        spec = dataclasses.replace(self._norm.op.spec, relu=_is_relu(self.nodes[-1:]))
        self._op = self._norm.engine.prepare(spec)

    def forward(self) -> None:
        affine = [self._norm.ones, self._norm.zeros]
        if self._scale:
            for index in range(len(self._scale.blobs)):
                affine[index] = self._scale.parameter(index)
        self._norm.normalize(self._op, self.head.bottom[0], affine[0], affine[1], self.head.top[0])

    def backward(self) -> None:
        layout = self._op.layout
        dy = self.head.top[0].grads.modify(layout)
        gradients = self._op.backward(dy, self.head.bottom[0].grads.write(layout))
        if self._scale:
            for index, wanted in enumerate(self._scale.param_propagate_down):
                if wanted:
                    with self._scale.parameter_gradient(index) as gradient:
                        gradient[...] = gradients[index]


def plan_steps(nodes: Sequence[Node], *, fuse: bool) -> list[Step]:
    steps, start = [], 0
    while start < len(nodes):
        steps.append(_fused(nodes[start:]) if fuse else Step([nodes[start]]))
        start += len(steps[-1].nodes)
    return steps


def _fused(nodes: Sequence[Node]) -> Step:
    chain = [nodes[0]]
    for node in nodes[1:]:
        if not _continues(chain[-1], node):
            break
        chain.append(node)
    for kind in (ConvolutionReLU, BatchNormChain):
        length = kind.length(chain)
        if length > 1:
            return kind(chain[:length])
    return Step(chain[:1])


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
