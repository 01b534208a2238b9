"""Sliding windows, one kernel position at a time."""

import itertools
from collections.abc import Iterator

from mpicaffe.engines.layout import Shape

Index = tuple[slice, ...]
_IMAGES_AND_CHANNELS = (slice(None), slice(None))


def taps(kernel: Shape, stride: Shape, dilation: Shape, output: Shape) -> Iterator[Index]:
    """For each kernel position, in row-major order: what it touches in the padded input."""
    for position in itertools.product(*map(range, kernel)):
        axes = zip(position, stride, dilation, output, strict=True)
        spans = (slice(k * d, k * d + (size - 1) * s + 1, s) for k, s, d, size in axes)
        yield (*_IMAGES_AND_CHANNELS, *spans)


def interior(shape: Shape, pad: Shape) -> Index:
    """Where an input of `shape` lies inside its padding."""
    spans = (slice(p, p + size) for size, p in zip(shape[2:], pad, strict=True))
    return (*_IMAGES_AND_CHANNELS, *spans)
