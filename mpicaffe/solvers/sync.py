"""How a solver works with the other ranks. This base class is the job of one process."""

import socket
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TypeVar

import numpy as np

from mpicaffe.core.parameters import ParameterSpace, Span

T = TypeVar("T")
# The array, if any, is the last term of the sum: the update adds it, which saves a pass.
OnSummed = Callable[[Span, np.ndarray | None], None]

_LEAST_UPDATE = 1 << 17  # elements; smaller layers wait for others, as a call costs more than they


def describe_rank(rank: int) -> str:
    return f"rank {rank}, host {socket.gethostname()}"


class Sync:
    """All ranks make the same calls in the same order."""

    rank = 0
    ranks = 1

    @cached_property
    def places(self) -> list[str]:
        """Each rank's number and host, for messages. All ranks must first ask for it together."""
        return self.gather(describe_rank(self.rank))

    def share(self, value: T) -> T:
        """Rank 0's value."""
        return value

    def gather(self, value: T) -> list[T]:
        """Every rank's value, in rank order."""
        return [value]

    def broadcast(self, array: np.ndarray) -> None:
        """Overwrite `array` with rank 0's."""

    def attach(
        self, space: ParameterSpace, work: Mapping[int, int], buckets: int, *, divisible: bool
    ) -> None:
        """Called once, before the first exchange. It may move the space's arrays.

        `work` is what backward has done once past each layer.
        `divisible` says that the update treats each element alone, and that nothing else writes
        the weights or reads the summed gradient. Ranks can then share the work of updating.
        """
        self._completed_by = {}
        waiting: list[Span] = []
        for span in space.spans.values():
            waiting.append(span)
            is_last = span.parameters[-1] is space.learned.parameters[-1]
            if is_last or span.stop - waiting[0].start >= _LEAST_UPDATE:
                self._completed_by[span.parameters[-1]], waiting = Span.joining(waiting), []

    def begin(self, on_summed: OnSummed | None) -> None:
        """Start an iteration's exchange. `on_summed` is called, maybe on another thread, for each
        part of the gradient that this rank is to update, once it holds the sum over the ranks.
        It is a solver's method, which is held weakly so that a dropped solver is freed at once.
        """
        self._update = weakref.WeakMethod(on_summed) if on_summed else None

    @property
    def _on_summed(self) -> OnSummed | None:
        return self._update() if self._update else None

    def submit(self, span: Span) -> None:
        """Hand over a span that backward has finished with. Spans come in buffer order."""
        if (run := self._completed_by.get(span.parameters[-1])) and (update := self._on_summed):
            update(run, None)

    def ends_bucket(self, span: Span) -> bool:
        """Whether an exchange starts once this span is submitted."""
        return False

    def finish(self, figures: Sequence[float]) -> list[float]:
        """Wait for all that was submitted. Average the running statistics, and `figures`."""
        return list(figures)

    def complete_history(self) -> None:
        """Bring all of the history up to date here, if other hosts have updated parts of it."""
