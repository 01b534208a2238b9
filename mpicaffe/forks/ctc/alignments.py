"""Sums over all alignments of label sequences with time steps, for a whole batch at once.

A sequence of L labels has 2L + 1 states: its labels, with blanks around each. An alignment stays in
its state, goes to the next, or skips a blank between two different labels.
"""

import numpy as np

_NEVER = -1e30  # the logarithm of 0, but with finite differences
_NEGLIGIBLE = -80  # exp is slow where it underflows


def without_blanks(labels: np.ndarray, blank: int) -> np.ndarray:
    """Each row with its blanks moved to the end."""
    return np.take_along_axis(labels, np.argsort(labels == blank, axis=1, kind="stable"), axis=1)


def ctc(scores: np.ndarray, labels: np.ndarray, blank: int) -> tuple[np.ndarray, np.ndarray]:
    """Each sample's negative log-likelihood, and its gradient. One without any alignment has
    an infinite loss and no gradient. `scores` are steps x samples x symbols, before the softmax.
    """
    samples, dtype = np.arange(len(labels)), scores.dtype
    counts = (labels != blank).sum(axis=1)
    longest = counts.max()
    symbols = np.full((2 * longest + 1, len(labels)), blank)  # of each state
    symbols[1::2] = without_blanks(labels, blank)[:, :longest].T
    places = symbols * len(labels) + samples  # in one step's symbols x samples

    # With the samples last, every operation runs along a long row.
    shifted = scores.transpose(0, 2, 1).copy()
    shifted -= shifted.max(axis=1, keepdims=True)
    gradient = np.exp(shifted)
    totals = gradient.sum(axis=1, keepdims=True)
    gradient /= totals
    emitted = shifted.reshape(len(scores), -1).take(places, axis=1) - np.log(totals)
    emitted += np.where(np.arange(len(symbols))[:, None] > 2 * counts, _NEVER, 0).astype(dtype)

    through = _arrivals(emitted, symbols, np.zeros_like(counts))
    through += emitted
    through += _arrivals(emitted[::-1, ::-1], symbols[::-1], 2 * (longest - counts))[::-1, ::-1]
    likelihoods = _log_sum(through[0], dtype)
    is_impossible = likelihoods < _NEVER / 2
    occupancy = _ratios(through, np.where(is_impossible, 0, likelihoods), dtype)
    gradient[:, blank] -= occupancy[:, ::2].sum(axis=1)
    for state in range(1, len(symbols), 2):
        gradient.reshape(len(scores), -1)[:, places[state]] -= occupancy[:, state]
    gradient[..., is_impossible] = 0
    return np.where(is_impossible, np.inf, -likelihoods), gradient.transpose(0, 2, 1)


def _arrivals(emitted: np.ndarray, symbols: np.ndarray, first: np.ndarray) -> np.ndarray:
    """Steps x states x samples: the log-probability of all that comes before. An alignment starts
    in its sample's `first` state, or in the next.
    """
    arrivals = np.empty(emitted.shape)
    place = np.arange(len(symbols))[:, None] - first
    arrivals[0] = np.where((place == 0) | (place == 1), 0, _NEVER)
    skip = np.where(symbols[2:] != symbols[:-2], 0, _NEVER)
    ways = np.full((3, *symbols.shape), _NEVER)  # stay, go on, skip
    for step in range(1, len(emitted)):
        np.add(arrivals[step - 1], emitted[step - 1], out=ways[0])
        ways[1, 1:] = ways[0, :-1]
        np.add(ways[0, :-2], skip, out=ways[2, 2:])
        arrivals[step] = _log_sum(ways, emitted.dtype)
    return arrivals


def _log_sum(logs: np.ndarray, dtype: np.dtype) -> np.ndarray:
    most = logs.max(axis=0)
    return most + np.log(_ratios(logs, most, dtype).sum(axis=0))


def _ratios(logs: np.ndarray, most: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The logarithms grow with the steps, and need float64. Their differences do not."""
    differences = (logs - most).astype(dtype, copy=False)
    return np.exp(np.maximum(differences, _NEGLIGIBLE, out=differences), out=differences)
