"""BatchNorm's passes, with the work of the layers after it."""

from typing import cast

import numpy as np

from mpicaffe.engines.operations import ActivatedBatchNorm, ActivatedBatchNormSpec, SumSpec
from mpicaffe.layers.base import Blobs, Saves
from mpicaffe.layers.batch_norm import BatchNormBase
from mpicaffe.layers.gradients import pass_on
from mpicaffe.layers.neurons import Activation
from mpicaffe.net.plan.patterns import (
    is_bare_norm_of_sums,
    is_bare_norm_that_activates,
    is_channel_scale,
    is_norm,
    is_norm_of_sums,
    is_norm_that_activates,
    is_norm_without_gain,
    is_other_activation,
    is_relu,
    is_shared_in_two,
    is_sum,
)
from mpicaffe.net.plan.rectified import mask_gradient
from mpicaffe.net.plan.routines import Fusion, Pattern, Patterns


class BatchNormChain(Fusion):
    """BatchNorm, then a per-channel Scale, a ReLU, or both."""

    patterns: Patterns = (
        [is_norm_without_gain, is_channel_scale, is_relu],
        [is_norm_without_gain, is_channel_scale],
        [is_norm, is_relu],
    )
    saves = Saves(bottoms=1)
    exact_joints = (is_relu,)

    def prepare(self) -> None:
        self._norm = cast(BatchNormBase, self.head.layer)
        self._learner = self.nodes[is_channel_scale(self.nodes[1])].layer
        self._groups = self._norm.prepare(self.head.bottom, relu=is_relu(self.nodes[-1]))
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


class BatchNormActivation(BatchNormChain):
    """BatchNorm and any Scale, then Swish, Clip, a leaky ReLU, PReLU or the like."""

    patterns = (
        [is_bare_norm_that_activates, is_channel_scale, is_other_activation],
        [is_norm_that_activates, is_other_activation],
    )

    def prepare(self) -> None:
        super().prepare()
        last = self._last = self.nodes[-1].layer
        activation = last.op.spec if isinstance(last, Activation) else None
        spec = ActivatedBatchNormSpec(**vars(self._groups[0][1].spec), activation=activation)
        self._ops = [cast(ActivatedBatchNorm, last.engine.prepare(spec)) for _ in self._groups]
        self._groups = [
            (images, op) for (images, _), op in zip(self._groups, self._ops, strict=True)
        ]
        self.can_recompute = self._ops[0].can_recompute
        for op in self._ops:
            op.slopes = np.array(last.param.relu_param.negative_slope)
            if last.blobs and last.needs_backward and last.param_propagate_down[0]:
                op.dslopes = np.zeros(spec.shape[1])

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        for op in self._ops if self._last.blobs else ():
            op.slopes = self._last.parameter(0)
        super().forward(bottom, top)

    def backward(self, top: Blobs, bottom: Blobs) -> None:
        super().backward(top, bottom)
        if parts := [op.dslopes for op in self._ops if op.dslopes is not None]:
            with self._last.parameter_gradient(0) as gradient:
                gradient[...] = np.sum(parts, axis=0 if gradient.ndim else None)


class BatchNormSumReLU(Fusion):
    """BatchNorm and any Scale, whose pass also adds a residual block's shortcut and rectifies."""

    patterns: Patterns = (
        [is_norm_without_gain, is_channel_scale, is_sum, is_relu],
        [is_norm, is_sum, is_relu],
    )
    saves = Saves(bottoms=1, tops=1)
    exact_joints: Pattern = (is_sum, is_relu)

    def prepare(self) -> None:
        self._norm = cast(BatchNormBase, self.head.layer)
        self._learner = self.nodes[is_channel_scale(self.nodes[1])].layer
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
        mask_gradient(self.nodes[-1], top[0], also_for=bottom[1])
        self._norm.differentiate(self._groups, top[0], bottom[0], self._learner)


class ResidualBlockEnd(BatchNormSumReLU):
    """The same, with any Split that leads to the next block. BatchNorm's first pass in backward
    also adds the Split's gradients and applies the ReLU.
    """

    patterns = (
        [is_bare_norm_of_sums, is_channel_scale, is_sum, is_relu, is_shared_in_two],
        [is_bare_norm_of_sums, is_channel_scale, is_sum, is_relu],
        [is_norm_of_sums, is_sum, is_relu, is_shared_in_two],
        [is_norm_of_sums, is_sum, is_relu],
    )
    saves = Saves(bottoms=1)
    exact_joints = (is_sum, is_relu, is_shared_in_two)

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
