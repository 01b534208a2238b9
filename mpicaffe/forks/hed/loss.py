"""HED's cross-entropy, in which the edges of an image count as much as all the rest of it."""

from mpicaffe.layers.base import MANY, Blobs, Saves
from mpicaffe.layers.needs import Needs
from mpicaffe.layers.paired_losses import SigmoidCrossEntropyLoss


class BalancedLoss(SigmoidCrossEntropyLoss):
    reads = ()
    saves = Saves(bottoms=MANY)
    is_capturable = True

    def needs_of_ranks(self) -> Needs:
        return Needs.NOTHING

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        xp, (x, targets) = self.xp, self.pair(bottom)
        is_edge, is_plain = targets == 1, targets == 0
        edges, plain = (each.sum(1, keepdims=True).astype(x.dtype) for each in (is_edge, is_plain))
        weights = (is_edge * plain + is_plain * edges) / xp.maximum(edges + plain, 1)
        costs = xp.empty_like(x)
        self._softplus.forward(x, costs)
        costs -= x * targets
        self._divisor = self._batch
        top[0].values.write()[...] = (costs * weights).sum() / self._divisor
        # As in the fork, any other target adds no loss, but has the plain gradient.
        self._weights = weights + ~(is_edge | is_plain)
