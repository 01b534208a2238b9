"""BatchNorm with stored statistics, Scale and Bias, folded into the convolution before them."""

import dataclasses
import weakref
from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import cast

import numpy as np

from mpicaffe.engines.shelves import kept
from mpicaffe.layers.base import Blobs, Saves
from mpicaffe.layers.convolution import Convolution
from mpicaffe.layers.gradients import if_learned
from mpicaffe.net.node import Node
from mpicaffe.net.plan.channel_map import ChannelMap
from mpicaffe.net.plan.patterns import is_convolution, is_fixed_by_channel, is_relu
from mpicaffe.net.plan.rectified import mask_gradient
from mpicaffe.net.plan.routines import Fusion

# Folding trades passes over the top for passes over the weights, or for a kept copy of them.
_TOP_PER_WEIGHT = 2
_MOST_STILL_WEIGHTS = 1 << 19  # beside a larger convolution, one more step costs little


class FoldedConvolution(Fusion):
    """With any ReLU. Backward needs no blob from between the layers: the factors' gradient follows
    from that of the folded weights.
    """

    exact_joints = (is_relu,)

    @classmethod
    def match(cls, chain: Sequence[Node]) -> int:
        head, layer = chain[0], chain[0].layer
        if layer.engine.on_device or not (chain[1:] and is_convolution(head)):
            return 0
        others = [node.layer for node in takewhile(is_fixed_by_channel, chain[1:])]
        if not others or head.bottom[0].axis(layer.param.convolution_param.axis) != 1:
            return 0
        is_learned = layer.needs_backward and layer.param_propagate_down[0]
        most = max(head.top[0].count // _TOP_PER_WEIGHT, 0 if is_learned else _MOST_STILL_WEIGHTS)
        if layer.blobs[0].count > most:
            return 0
        if not is_learned and ChannelMap(layer, others).learns_factors:
            return 0  # it would need the weights' gradient for the factors' alone
        count = 1 + len(others)
        return count + any(map(is_relu, chain[count : count + 1]))

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._layer, self._relu = cast(Convolution, nodes[0].layer), is_relu(nodes[-1])
        others = [node.layer for node in nodes[1 : len(nodes) - self._relu]]
        self._map = ChannelMap(self._layer, others)
        self._layers = [node.layer for node in nodes]
        self._stamps: list[object] = []
        self._kept: Callable[[], np.ndarray | None] = lambda: None
        super().__init__(nodes)

    def prepare(self) -> None:
        spec = dataclasses.replace(self._layer.op.spec, bias=True, relu=self._relu)
        self._op = self._layer.engine.prepare(spec)

    @property
    def saves(self) -> Saves:
        return Saves(bottoms=1, tops=self._relu, rereads=True)

    @property
    def implementation(self) -> str:
        return self._op.name

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        form = self._op.format
        x, y = bottom[0].values.read(*form), top[0].values.write(*form)
        if x.size:  # a Filter layer may have left no samples
            weights = self._folded()
            self._op.forward(x, weights, self._map.shifts, y)

    def backward(self, top: Blobs, bottom: Blobs) -> None:
        if not bottom[0].count:
            return
        if self._relu:
            mask_gradient(self.nodes[-1], top[0])
        op, channels, (source,), weights = self._op, self._map, bottom, self._folded()
        x, dy = source.values.read(*op.format), top[0].grads.read(*op.format)
        dx = source.grads.write(*op.format) if self.head.propagate_down[0] else None
        dfactors, dshifts = np.zeros_like(channels.factors), np.empty_like(channels.shifts)
        if channels.learns:
            op.backward_bias(dy, dshifts)
        with if_learned(self._layer, 0) as dweights:
            op.backward(x, weights, dy, dx, dweights)
            if dweights is not None:
                rows = _rows(dweights)
                if channels.learns_factors:
                    np.einsum("ij,ij->i", rows, _rows(self._layer.parameter(0)), out=dfactors)
                rows *= channels.factors[:, None]
        if channels.learns:
            channels.learn(dfactors, dshifts)
        if self.writes[0] is self.head.top[0] and not top[0].grads.is_disposable:
            # Layers that work in place leave the convolution's gradient in the diff.
            np.moveaxis(top[0].grads.modify(*op.format), 1, -1)[...] *= channels.factors

    def _folded(self) -> np.ndarray:
        """It also brings the map up to date."""
        if self._stamps == self._present_stamps() and (folded := self._kept()) is not None:
            return folded
        self._map.refresh()
        weights, factors = self._layer.parameter(0), self._map.factors

        def fold(out: np.ndarray) -> None:
            np.multiply(_rows(weights), factors[:, None], out=_rows(out))

        # By name, so that nets which borrow the weights do not each leave a copy behind.
        folded = kept(weights, ("folded", self.head.name), weights.shape, fold, factors.tobytes())
        self._stamps = []
        if folded is None:
            fold(folded := np.empty_like(weights))
        elif all(stamps := self._present_stamps()):
            self._stamps, self._kept = stamps, weakref.ref(folded)
        return folded

    def _present_stamps(self) -> list[object]:
        return [blob.values.stamp for layer in self._layers for blob in layer.blobs]


def _rows(weights: np.ndarray) -> np.ndarray:
    return weights.reshape(len(weights), -1)
