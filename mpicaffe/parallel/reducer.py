"""Summing gradients over the ranks during backward. This base class is for one process."""

from collections.abc import Callable, Sequence

import numpy as np

from mpicaffe.core.parameters import ParameterSpace, Span

# The array, if any, is the last term of the sum: the update adds it, which saves a pass.
OnSummed = Callable[[Span, np.ndarray | None], None]

_LEAST_UPDATE = 1 << 17  # elements; smaller layers wait for others, as a call costs more than they


class Reducer:
    """It groups the layers' spans into buckets. All ranks make the same calls in the same order."""

    def __init__(self, space: ParameterSpace, buckets: Sequence[Span] | None = None) -> None:
        self._space = space
        self._completed_by = {b.parameters[-1]: b for b in buckets or _join_small(space)}
        self._on_summed: OnSummed | None = None

    def begin(self, on_summed: OnSummed | None) -> None:
        """Start an iteration's exchange. `on_summed` is called, maybe on another thread, for each
        part of the gradient that this rank is to update, once it holds the sum over the ranks.
        """
        self._on_summed = on_summed

    def submit(self, span: Span) -> None:
        """Hand over a span that backward has finished with. Spans come in buffer order."""
        if bucket := self._completed_by.get(span.parameters[-1]):
            self._start(bucket)

    def submit_all(self) -> None:
        """Start an exchange, without an update, of the gradients that the net holds."""
        self.begin(None)
        for span in self._space.spans.values():
            for parameter in span.parameters:
                parameter.blob.grads.modify()  # an untouched gradient becomes zeros
            self.submit(span)

    def starts_exchange(self, span: Span) -> bool:
        """Whether messages leave once this span is submitted."""
        return False

    def finish(self, figures: Sequence[float]) -> list[float]:
        """Wait for all that was submitted. Average the running statistics, and `figures`."""
        return list(figures)

    def gather(self, arrays: Sequence[np.ndarray]) -> None:
        """Fetch the parts that other hosts keep of the space's histories, or of its average."""

    def _start(self, bucket: Span) -> None:
        if self._on_summed:
            self._on_summed(bucket, None)


def _join_small(space: ParameterSpace) -> list[Span]:
    groups: list[list[Span]] = []
    for span in space.spans.values():
        if not groups or groups[-1][-1].stop - groups[-1][0].start >= _LEAST_UPDATE:
            groups.append([])
        groups[-1].append(span)
    return [Span.joining(group) for group in groups]
