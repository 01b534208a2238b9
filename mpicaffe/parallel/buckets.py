"""Grouping the layers' gradients into messages."""

from collections.abc import Sequence

from mpicaffe.core.parameters import Span


def plan_buckets(spans: Sequence[Span], count: int) -> list[Span]:
    """`count` runs of whole spans, or one for each span if there are fewer.

    Each takes an equal share of what is left, so one huge layer costs only one bucket.
    """
    buckets, first = [], 0
    for remaining in range(min(count, len(spans)), 0, -1):
        goal = spans[first].start + (spans[-1].stop - spans[first].start) / remaining
        last = first
        while spans[last].stop < goal and last < len(spans) - remaining:
            last += 1
        last = last if remaining > 1 else len(spans) - 1
        buckets.append(Span.joining(spans[first : last + 1]))
        first = last + 1
    return buckets
