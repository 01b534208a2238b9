"""Grouping the layers' gradients into messages.

Time is counted in backward passes. A bucket can leave once backward has reached its last layer,
and the exchange cannot end before it and all later ones have crossed the link. So the first bucket
must be ready soon, or a slow link idles, and the last must be small, as nothing hides it.
"""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np

from mpicaffe.core.parameters import Span

# The link's speed is unknown, so a plan must suit each of these times for the whole exchange.
_EXCHANGE_TIMES = np.array([[0.25], [0.5], [1.0]])
_BISECTIONS = 30


def plan_buckets(spans: Mapping[int, Span], work: Mapping[int, int], count: int) -> list[Span]:
    """Join neighbouring spans into `count` buckets, or fewer if there are fewer spans.

    Both mappings are by layer. `work` estimates the FLOPs of backward up to and including it.
    """
    if not spans:
        return []
    ordered = list(spans.values())
    ready = np.array([work[layer] for layer in spans], float)
    unsent = np.array([ordered[-1].stop - span.start for span in ordered], float)
    edges = _best_edges(ready / max(ready[-1], 1), unsent / max(unsent[0], 1), count)
    while len(edges) <= min(count, len(ordered)):  # spare buckets allow for errors in `work`
        widest = int(np.diff(edges).argmax())
        edges.insert(widest + 1, (edges[widest] + edges[widest + 1]) // 2)
    return [Span.joining(ordered[first:stop]) for first, stop in pairwise(edges)]


def _best_edges(ready: np.ndarray, unsent: np.ndarray, most: int) -> list[int]:
    """The plan whose worst delay, against a bucket for each span, is the least share of the
    exchange.
    """
    sending = _EXCHANGE_TIMES * unsent
    earliest_end = (ready + sending).max(axis=1, keepdims=True)
    best, too_little, enough = [0, len(ready)], 0.0, 1 / _EXCHANGE_TIMES.min()
    for _ in range(_BISECTIONS):
        delay = (too_little + enough) / 2
        deadlines = (earliest_end + delay * _EXCHANGE_TIMES - sending).min(axis=0)
        if edges := _edges_within(ready, deadlines, most):
            best, enough = edges, delay
        else:
            too_little = delay
    return best


def _edges_within(ready: np.ndarray, deadlines: np.ndarray, most: int) -> list[int] | None:
    """Each bucket takes all that is ready by its first span's deadline. None if over `most`."""
    edges = [0]
    for _ in range(most):
        edges.append(int(ready.searchsorted(deadlines[edges[-1]], "right")))
        if edges[-1] == len(ready):
            return edges
    return None
