"""Grouping the layers' gradients into messages."""

from collections.abc import Sequence

from mpicaffe.core.parameters import Span

# Each bucket's size over that of the one before. A much steeper fall delays the first, and leaves
# a slow link idle.
_TAPER = 0.7
# Nothing hides the last bucket, so each bucket before it multiplies its share of the values by
# this: 1% of six. A net's first layers have few weights and much work, which hides the others.
_LAST_TAPER = 0.4


def plan_buckets(spans: Sequence[Span], count: int) -> list[Span]:
    """`count` runs of whole spans, or one for each span if there are fewer.

    Each takes its share of what is left, so one huge layer costs only one bucket.
    """
    if not spans:
        return []
    count = min(count, len(spans))
    last_start = spans[-1].stop - (spans[-1].stop - spans[0].start) * _LAST_TAPER ** (count - 1)
    buckets, first = [], 0
    for remaining in range(count - 1, 0, -1):
        share = (1 - _TAPER) / (1 - _TAPER**remaining)
        goal = spans[first].start + (last_start - spans[first].start) * share
        last = first
        while spans[last].stop < goal and last < len(spans) - remaining - 1:
            last += 1
        buckets.append(Span.joining(spans[first : last + 1]))
        first = last + 1
    return [*buckets, Span.joining(spans[first:])]
