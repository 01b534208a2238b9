"""Test passes, split over the ranks, and the log lines of a net's outputs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from mpicaffe.errors import require
from mpicaffe.net import Net
from mpicaffe.solvers.sync import Sync


@dataclass
class Score:
    """A net's loss and the elements of its outputs, summed over some batches."""

    loss: float
    outputs: dict[str, np.ndarray]
    batches: int = 1

    @classmethod
    def of(cls, net: Net, loss: float) -> "Score":
        outputs = {
            name: net.context.engine.to_host(blob.values.read()).astype(float).ravel()
            for name, blob in net.outputs.items()
        }
        return cls(loss, outputs)

    @classmethod
    def total(cls, scores: Sequence["Score | None"]) -> "Score":
        first, *others = (score for score in scores if score)
        total = cls(first.loss, dict(first.outputs), first.batches)
        for score in others:
            total.loss += score.loss
            total.batches += score.batches
            for name, values in score.outputs.items():
                require(
                    len(values) == len(total.outputs[name]),
                    f'the output "{name}" changes size between batches, and cannot be averaged',
                )
                total.outputs[name] = total.outputs[name] + values
        return total

    @property
    def mean_loss(self) -> float:
        return self.loss / self.batches

    def lines(self, net: Net) -> Iterator[str]:
        """`name = mean` for each element of each output, with its share of the loss."""
        for name, values in self.outputs.items():
            weight = net.loss_weights.get(net.outputs[name])
            for value in values / self.batches:
                share = f" (* {weight:g} = {weight * value:g} loss)" if weight else ""
                yield f"{name} = {value:g}{share}"


def score_round(
    net: Net,
    sync: Sync,
    on_batch: Callable[[int, Score], None] | None = None,
    pause: Callable[[], None] | None = None,
) -> Score:
    """Run this rank's batches of one round, and add up all ranks' results.

    Between batches, all ranks call `pause` equally often.
    """
    sync = sync if net.context.ranks > 1 else Sync()  # a script's net is whole on every rank
    own = None
    for first in range(0, net.progress.round_size, sync.ranks):
        if pause and first:
            pause()
        score = Score.of(net, net.forward()) if first + sync.rank in net.progress.slots else None
        if score:
            own = Score.total([own, score])
        if on_batch:
            for batch, gathered in enumerate(sync.gather(score), first):
                if gathered:
                    on_batch(batch, gathered)
    return Score.total(sync.gather(own))
