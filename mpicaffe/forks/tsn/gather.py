"""Gather and Scatter."""

from collections.abc import Sequence

from mpicaffe.errors import require
from mpicaffe.layers.base import MANY, Blobs, Layer, Saves
from mpicaffe.layers.gradients import pass_on


class Gather(Layer):
    """Hands each bottom to its top, as the fork does in one process.

    On several, the fork gives every rank the whole batch, to spare the later layers' all-reduce.
    Here each rank keeps its part, and the summed gradients are the same.
    """

    bottoms = tops = (1, MANY)
    reads = ()
    keeps_bottoms_apart = True  # so labels that pass through it need no gradient
    saves = Saves()
    is_capturable = True

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        require(len(bottom) == len(top), "needs one top for each bottom")

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        for source, target in zip(bottom, top, strict=True):
            target.reshape_like(source)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        for source, target in zip(bottom, top, strict=True):
            target.values.write(*source.format)[...] = source.values.read(*source.format)

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        for target, wanted, source in zip(top, propagate_down, bottom, strict=True):
            if wanted:
                pass_on(target.grads, source.grads, source.format)
