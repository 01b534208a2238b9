"""Choosing the priors that the net gets most wrong."""

from typing import Any

import numpy as np

from mpicaffe.forks.ssd.boxes import areas
from mpicaffe.forks.ssd.nms import best_first, suppress

_LEAST_AREA = 1e-5  # suppression drops smaller boxes


def hardest(losses: np.ndarray, eligible: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """A mask of the `counts[i]` greatest eligible losses in each row i. Of equals, the first."""
    ranked = np.where(eligible, losses, -np.inf)
    places = ranked.shape[1] - np.clip(counts, 1, ranked.shape[1])
    least = np.sort(ranked, axis=1)[np.arange(len(ranked)), places]
    chosen = eligible & (ranked >= least[:, None])
    excess = np.count_nonzero(chosen, axis=1) - counts
    for row in np.flatnonzero(excess > 0):
        ties = np.flatnonzero(chosen[row] & (ranked[row] == least[row]))
        chosen[row, ties[-excess[row] :]] = False
    return chosen


def hardest_apart(
    losses: np.ndarray, eligible: np.ndarray, counts: np.ndarray, boxes: np.ndarray, nms: Any
) -> np.ndarray:
    """Like `hardest`, but passes over a box that overlaps a chosen one. `nms` is an nms_param."""
    chosen = np.zeros_like(eligible)
    for row, own in enumerate(np.broadcast_to(boxes, (*losses.shape, 4))):
        priors = np.flatnonzero(eligible[row])
        top_k = nms.top_k if nms.top_k > 0 else len(priors)
        priors = priors[best_first(losses[row, priors], top_k)[:top_k]]
        priors = priors[areas(own[priors]) >= _LEAST_AREA]
        chosen[row, priors[suppress(own[priors], nms.nms_threshold, limit=counts[row])]] = True
    return chosen
