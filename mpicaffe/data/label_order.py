"""Noticing data that are sorted by label, where a batch would hold one class."""

import itertools
from collections.abc import Iterable

SAMPLE = 500  # a source is judged by this many records from its start, and by its last one


def is_sorted_by_label(labels: Iterable[object]) -> bool:
    """Whether equal labels all stand together. It stops at the first label that comes back."""
    seen, count = set(), 0
    for label, run in itertools.groupby(labels):
        if label in seen:
            return False
        seen.add(label)
        count += sum(1 for _ in run)
    return count > 2 * len(seen) > 2
