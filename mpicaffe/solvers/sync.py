"""How a solver works with the other ranks. This base class is the job of one process."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from mpicaffe.core.parameters import ParameterSpace, Span

T = TypeVar("T")
OnSummed = Callable[[Span], None]


class Sync:
    """All ranks make the same calls in the same order."""

    rank = 0
    ranks = 1

    def share(self, value: T) -> T:
        """Rank 0's value."""
        return value

    def gather(self, value: T) -> list[T]:
        """Every rank's value, in rank order."""
        return [value]

    def broadcast(self, array: np.ndarray) -> None:
        """Overwrite `array` with rank 0's."""

    def attach(self, space: ParameterSpace, buckets: int) -> None:
        """Called once, before the first exchange."""

    def begin(self, figures: Sequence[float], on_summed: OnSummed | None) -> None:
        """Start an iteration's exchange, after its last forward pass.

        `figures` and the running statistics are averaged over the ranks. `on_summed` is called
        for each part of the gradient once it holds the sum over the ranks, maybe on another thread.
        """
        self._figures, self._on_summed = list(figures), on_summed

    def submit(self, span: Span) -> None:
        """Hand over a span that backward has finished with. Spans come in buffer order."""
        if self._on_summed:
            self._on_summed(span)

    def finish(self) -> list[float]:
        """Wait for all that was submitted, and return the averaged figures."""
        return self._figures
