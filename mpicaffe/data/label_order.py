"""Noticing data that are sorted by label, where a batch would hold one class."""

import itertools
from collections.abc import Iterable

SAMPLE = 500  # a source is judged by so many first records, and its last one


def is_sorted_by_label(labels: Iterable[object]) -> bool:
    """Whether they come in runs, and none comes back. Mixed labels are found out after a few."""
    seen, count = set(), 0
    for label, run in itertools.groupby(labels):
        if label in seen:
            return False
        seen.add(label)
        count += sum(1 for _ in run)
    return count > 2 * len(seen) > 2
