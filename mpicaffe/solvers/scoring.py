"""Test passes, split over the ranks, and the log lines of a net's outputs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from mpicaffe.errors import require
from mpicaffe.layers.needs import Needs
from mpicaffe.net import Net
from mpicaffe.solvers.splitting import Splitting
from mpicaffe.solvers.sync import Sync


@dataclass
class Score:
    """A net's loss and the elements of its outputs, summed over some batches."""

    loss: float
    outputs: dict[str, np.ndarray]
    batches: int = 1
    # By the index of a layer that divides by a count of labels: the sum of its results, and the
    # number of batches that had no label to count.
    gaps: dict[int, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(cls, net: Net, loss: float) -> "Score":
        to_host = net.context.engine.to_host
        outputs = {
            name: to_host(blob.values.read()).astype(float).ravel()
            for name, blob in net.outputs.items()
        }
        gaps = {
            node.layer.index: np.array(
                [to_host(node.top[0].values.read()).sum(), to_host(node.layer.valid_labels) == 0],
                float,
            )
            for node, needs in net.sharding.needs.items()
            if Needs.LABEL_COUNTS in needs and net.is_result(node.top[0])
        }
        return cls(loss, outputs, gaps=gaps)

    @classmethod
    def total(cls, scores: Sequence["Score | None"]) -> "Score":
        first, *others = (score for score in scores if score)
        total = cls(first.loss, dict(first.outputs), first.batches, first.gaps)
        for score in others:
            total.loss += score.loss
            total.batches += score.batches
            total.gaps = {index: sums + score.gaps[index] for index, sums in total.gaps.items()}
            for name, values in score.outputs.items():
                require(
                    len(values) == len(total.outputs[name]),
                    f'the output "{name}" changes size between batches, and cannot be averaged',
                )
                total.outputs[name] = total.outputs[name] + values
        return total

    def without_gaps(self, net: Net) -> "Score":
        """A batch whose labels are all ignored has no accuracy or loss, though its layer gives 0.
        It gets the mean of the others.
        """
        score = Score(self.loss, dict(self.outputs), self.batches)
        for index, (total, empty) in self.gaps.items():
            top = net.nodes[index].top[0]
            missing = total * empty / max(1, self.batches - empty)
            score.loss += missing * net.loss_weights.get(top, 0)
            for name in (name for name, blob in net.outputs.items() if blob is top):
                score.outputs[name] = score.outputs[name] + missing
        return score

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
    splitting = Splitting(net)
    with splitting.running():
        own = _run_batches(net, sync, splitting, on_batch, pause)
        if splitting.must_repeat():
            own = _run_batches(net, sync, splitting, on_batch, pause)
    return Score.total(sync.gather(own)).without_gaps(net)


def _run_batches(
    net: Net,
    sync: Sync,
    splitting: Splitting,
    on_batch: Callable[[int, Score], None] | None,
    pause: Callable[[], None] | None,
) -> Score | None:
    own, size = None, net.progress.round_size
    for first in range(0, size, sync.ranks):
        if pause and first:
            pause()
        scores = {}
        for slot in range(first, min(first + sync.ranks, size)):
            if slot == 1:
                splitting.after_first_batch()
            if slot in net.progress.slots:
                scores[slot] = Score.of(net, net.forward())
                own = Score.total([own, scores[slot]])
        if on_batch:
            for gathered in sync.gather(scores):
                for slot, score in gathered.items():
                    on_batch(slot, score)
    return own
