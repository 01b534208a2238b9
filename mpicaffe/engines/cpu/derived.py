"""Weights in the form that a kernel wants."""

from collections.abc import Hashable

from numpy import ndarray

from mpicaffe.engines.cpu.scratch import scratch
from mpicaffe.engines.layout import Shape
from mpicaffe.engines.shelves import Fill, kept


def derived(weights: ndarray, how: Hashable, shape: int | Shape, fill: Fill, slot: str) -> ndarray:
    """What `fill` makes of `weights`: `kept` if they stand still, or else in that scratch slot."""
    result = kept(weights, how, shape, fill)
    if result is None:
        fill(result := scratch(slot, shape, weights.dtype))
    return result
