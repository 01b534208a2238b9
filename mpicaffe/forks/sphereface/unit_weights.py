"""Weights whose rows are scaled to a length of 1 before each pass."""

import numpy as np

from mpicaffe.formats import schema
from mpicaffe.layers.base import Layer

_EPS = 1e-12


def lengths(layer: Layer, rows: np.ndarray) -> np.ndarray:
    """Never 0."""
    squares = np.einsum("ij,ij->i", rows, rows) if layer.xp is np else (rows * rows).sum(axis=1)
    return layer.xp.sqrt(squares + _EPS)


def unit_weights(layer: Layer) -> np.ndarray:
    """Training scales the parameter itself, so the update starts from the scaled one. A test
    must not: the ranks run different numbers of its batches, and their weights would round apart.
    """
    blob, weights = layer.blobs[0], layer.parameter(0)
    factors = 1 / lengths(layer, weights)[:, None]
    if layer.phase == schema.TEST:
        return weights * factors
    weights = blob.values.modify().reshape(blob.shape)
    weights *= factors
    return weights
