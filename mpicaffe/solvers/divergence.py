"""Ending a job whose loss or gradient is no longer finite, and finding the layer that began it.

A gradient that is not finite leaves its weights so for good, under every update rule. So instead
of a pass over the gradient in each iteration, there is one over the weights now and then.
"""

import math
import time
from typing import NoReturn

import numpy as np

from mpicaffe.errors import UserError
from mpicaffe.net import Net, report
from mpicaffe.net.places import describe

_TIME_SHARE = 0.002  # for looking at the weights


class DivergenceCheck:
    def __init__(self, net: Net) -> None:
        self._net, self._communicator = net, net.context.communicator
        # The first layer whose weights are not finite, if any, and the first whose tops are not.
        self._suspects: tuple[int | None, int] | None = None
        self._next_look = 0.0

    def note(self, loss: float) -> None:
        """Takes this rank's loss, while forward's blobs are still there."""
        if self._suspects is None and not math.isfinite(loss):
            self._suspects = self._spoiled_layer(), report.first_non_finite(self._net.nodes)

    def check_loss(self, mean_loss: float, iteration: int) -> None:
        """All ranks call this together."""
        if math.isfinite(mean_loss):
            return
        own, self._suspects = self._suspects, None
        suspects = [found for found in self._communicator.all_gather(own) if found]
        if suspects and suspects[0][0] is not None:
            self._blame_gradient(suspects[0][0], iteration)
        first = min((layer for _, layer in suspects), default=len(self._net.nodes))
        cause = f"the loss is {mean_loss} at iteration {iteration}"
        for node in self._net.nodes[first : first + 1]:
            if not (node.bottom or node.layer.blobs or any(node.layer.top_is_overwritten)):
                layer = describe(node.layer.param)
                raise UserError(
                    f"{self._net.origin}: {cause}, and the data of {layer} hold NaN or an infinity"
                )
        self._fail(cause, first, iteration)

    def check_weights(self, iteration: int, *, surely: bool = False) -> None:
        """Catches what never reaches the loss, as when a ReLU turns NaN into 0."""
        began = time.perf_counter()
        if self._communicator.rank or not (surely or began > self._next_look):
            return
        if (layer := self._spoiled_layer()) is not None:
            self._blame_gradient(layer, iteration)
        self._next_look = began + (time.perf_counter() - began) / _TIME_SHARE

    def _spoiled_layer(self) -> int | None:
        """The first in backward's order, from which the others have caught it."""
        space, xp = self._net.space, self._net.context.engine.xp
        with np.errstate(all="ignore"):
            if math.isfinite(float(space.values[: len(space.gradients)].sum())):
                return None
        for layer, span in space.spans.items():
            if not xp.isfinite(space.values[span.start : span.stop]).all():
                return layer
        return None

    def _blame_gradient(self, layer: int, iteration: int) -> NoReturn:
        culprit = "a gradient or its update" if iteration else "a weight"
        self._fail(f"{culprit} was not finite before iteration {iteration}", layer, iteration)

    def _fail(self, cause: str, layer: int, iteration: int) -> NoReturn:
        nodes = self._net.nodes
        where = f", first in {describe(nodes[layer].layer.param)}" if nodes[layer:] else ""
        advice = "try a lower base_lr" if iteration else "check the data and the first weights"
        raise UserError(f"{self._net.origin}: training diverged: {cause}{where}; {advice}")
