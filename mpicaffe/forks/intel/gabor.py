"""The filler "gabor": fixed banks of edge and colour filters, for a first convolution."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mpicaffe.errors import format_shape, require
from mpicaffe.formats.schema import FillerParameter


class _Filter(NamedTuple):
    """A plane wave under a Gaussian, on a square from -1 to 1. Angles are in half turns."""

    gain: float
    spread: float
    frequency: float
    direction: float
    phase: float = 1 / 2
    colour: tuple[float, float, float] = (1, 1, 1)


def _cifar() -> Iterator[_Filter]:
    yield from (_Filter(0.5, 0.6, 2, i / 8, 0) for i in range(8))
    yield from (_Filter(0.5, 0.6, 1, i / 6 + 1 / 12, 0) for i in range(6))
    yield from (_Filter(0.5, 0.75, 1 / 4, 0, phase, (1, -1, 1)) for phase in (0, 1))
    for count, first, colour in (
        (4, 3 / 8, (1, 1, 1)),
        (4, 3 / 8, (1, 0, -1)),
        (4, 3 / 8, (-1, 1, 1)),
        (2, 1 / 8, (-1, 1, -1)),
        (2, 3 / 8, (1, 1, 0)),
    ):
        yield from (_Filter(0.5, 0.6, 1 / 2, first + i / 2, colour=colour) for i in range(count))


def _edges(directions: int, gain: float, spread: float, radius: int) -> Iterator[_Filter]:
    for turn, i in np.ndindex(directions, 8):
        wave = radius / (1 + i / 2), turn / directions, i % 2 + 3 / 8
        yield _Filter(gain / (1 + i / 8), spread + i / 40, *wave)


def _spots(sizes: int, gain: float) -> Iterator[_Filter]:
    for phase, i in np.ndindex(2, sizes):
        yield _Filter(gain / (1 + i / 2), 2 / (5 - i), 1 / 4, 0, 1 - phase, (0.25, -1, 1))


def _googlenet(radius: int) -> Iterator[_Filter]:
    yield from _edges(4, 1, 0.4, radius)
    yield from (_Filter(0.5, 0.45, radius, i / 8, 1) for i in range(8))
    yield from _spots(3, 1)
    for count, gain, first, colour in (
        (2, 2 / 3, 1 / 8, (1, 0.1, -0.5)),
        (8, 2 / 3, 1 / 32, (-0.5, 0.1, 1)),
        (4, 1, 1 / 8, (0.25, -1, 1)),
        (4, 2 / 3, 1 / 8, (-1, -1, 1)),
    ):
        for i in range(count):
            yield _Filter(gain, 1, radius / 12, first + 2 * i / count, colour=colour)


def _alexnet() -> Iterator[_Filter]:
    yield from _edges(6, 1 / 3, 0.5, 5)
    spots = list(_spots(4, 1 / 3))
    yield from spots[4:] + spots[:4]
    for count, gain, spread, frequency, first, colour in (
        (4, 2 / 9, 0.75, 5 / 8, 1 / 8, (-1, 1, -0.5)),
        (4, 1 / 9, 2, 5 / 8, 1 / 8, (1, -0.5, -0.75)),
        (8, 2 / 9, 0.75, 5 / 4, 1 / 32, (1, 0.1, -0.75)),
        (8, 2 / 9, 1, 5 / 12, 1 / 32, (-0.5, 0.1, 1)),
        (8, 2 / 15, 1, 5 / 8, 1 / 32, (-1, -1, 1)),
        (4, 1 / 3, 0.6, 5 / 16, 1 / 16, (1, 1, 1)),
    ):
        for i in range(count):
            yield _Filter(gain, spread, frequency, first + 2 * i / count, colour=colour)
    for i in range(4, 8):
        yield _Filter(1 / 12, 0.75, 5 / 4, 1 / 32 + i / 4, colour=(-1, -1, 1))


_BANKS: dict[tuple[int, ...], list[_Filter]] = {
    (32, 3, 5, 5): list(_cifar()),
    (64, 3, 3, 3): [each._replace(spread=1) for each in _googlenet(1)],
    (64, 3, 7, 7): list(_googlenet(3)),
    (96, 3, 11, 11): list(_alexnet()),
}


def fill(array: np.ndarray, options: FillerParameter, random: np.random.Generator) -> None:
    require(
        array.shape in _BANKS,
        f"the gabor filler has weights of {', '.join(map(format_shape, _BANKS))}, "
        f"and none of {format_shape(array.shape)}",
    )
    x = np.linspace(-1, 1, array.shape[3])
    y = x[:, None]
    for weights, each in zip(array, _BANKS[array.shape], strict=True):
        along = x * np.cos(np.pi * each.direction) - y * np.sin(np.pi * each.direction)
        wave = np.cos(np.pi * (each.frequency * along + each.phase))
        window = np.exp(-(x * x + y * y) / (2 * each.spread**2))
        weights[...] = np.multiply.outer(each.colour, each.gain * window * wave)
