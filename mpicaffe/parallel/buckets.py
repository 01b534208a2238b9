"""Grouping the layers' gradients into messages."""

from collections.abc import Sequence

from mpicaffe.core.parameters import Span

# Each bucket's size over that of the one before. Nothing hides the last, so it should be small;
# a much steeper fall delays the first, and leaves a slow link idle.
_TAPER = 0.7


def plan_buckets(spans: Sequence[Span], count: int) -> list[Span]:
    """`count` runs of whole spans, or one for each span if there are fewer.

    Each takes its share of what is left, so one huge layer costs only one bucket.
    """
    buckets, first = [], 0
    for remaining in range(min(count, len(spans)), 0, -1):
        share = (1 - _TAPER) / (1 - _TAPER**remaining)
        goal = spans[first].start + (spans[-1].stop - spans[first].start) * share
        last = first
        while spans[last].stop < goal and last < len(spans) - remaining:
            last += 1
        last = last if remaining > 1 else len(spans) - 1
        buckets.append(Span.joining(spans[first : last + 1]))
        first = last + 1
    return buckets
