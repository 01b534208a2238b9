"""A ReLU in the same pass as the convolution or the sum before it."""

import dataclasses
from typing import cast

from mpicaffe.core.blob import Blob
from mpicaffe.engines.operations import SumSpec
from mpicaffe.layers.base import Blobs, Saves
from mpicaffe.layers.convolution import Convolution
from mpicaffe.layers.gradients import pass_on
from mpicaffe.layers.relu import ReLU
from mpicaffe.net.node import Node
from mpicaffe.net.plan.patterns import (
    is_convolution,
    is_max_pooling,
    is_relu,
    is_sum,
)
from mpicaffe.net.plan.routines import Fusion, Pattern, Patterns


class ConvolutionReLU(Fusion):
    patterns: Patterns = ([is_convolution, is_relu],)
    saves = Saves(bottoms=1, tops=1, rereads=True)
    exact_joints: Pattern = (is_relu,)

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
            mask_gradient(self.nodes[-1], top[0])
            self._layer.differentiate(self._op, top[0], bottom[0], self.head.propagate_down[0])


class ConvolutionReLUPooling(ConvolutionReLU):
    """Only the maxima get a gradient, and the pooling's top has their signs. So the convolution's
    top, often a net's largest blob, need not last until backward.
    """

    patterns = ([is_convolution, is_relu, is_max_pooling],)
    exact_joints = (is_relu, is_max_pooling)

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
            top[0].values.release()  # which makes room for the larger gradient
            self._pooling.backward(top, [True], [unpooled])
            self._layer.differentiate(self._op, unpooled, bottom[0], self.head.propagate_down[0])


class SumReLU(Fusion):
    """The end of a residual block."""

    patterns = ([is_sum, is_relu],)
    saves = Saves(tops=1)
    exact_joints = (is_relu,)

    def prepare(self) -> None:
        self._op = self.head.layer.engine.prepare(SumSpec(relu=True))

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        form = self.nodes[-1].bottom[0].format
        first, second = (blob.values.read(*form) for blob in bottom)
        self._op.apply(first, second, top[0].values.write(*form))

    def backward(self, top: Blobs, bottom: Blobs) -> None:
        mask_gradient(self.nodes[-1], top[0], also_for=bottom[1])
        pass_on(top[0].grads, bottom[0].grads, self.nodes[-1].bottom[0].format)


def mask_gradient(relu: Node, top: Blob, also_for: Blob | None = None) -> None:
    """A ReLU's backward, in place."""
    form = relu.bottom[0].format
    dy, copy = top.grads.modify(*form), also_for.grads.write(*form) if also_for else None
    cast(ReLU, relu.layer).op.backward(top.values.read(*form), dy, dy, copy)
