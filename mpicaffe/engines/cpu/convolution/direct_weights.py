"""Filters to and from the panels that the direct convolution multiplies by.

A panel has up to PANEL of one group's target channels as its columns, and a row for each tap and
source channel, in that order.
"""

from typing import NamedTuple

from numpy import ndarray

from mpicaffe.engines.cpu.convolution.indexed_tile import PANEL
from mpicaffe.engines.cpu.jit import inline, kernel, share
from mpicaffe.engines.cpu.simd import LANES, load, prefetch, store, transpose

SPACE = LANES * PANEL  # elements that each part of these kernels works in


class Panels(NamedTuple):
    first: int  # of those that are packed together, counted through all groups
    number: int
    in_group: int
    size: int  # elements from one to the next
    tap: int  # and from one tap to the next
    taps: int
    sources: int  # channels of a group
    targets: int


@inline
def place_of(panels: Panels, panel: int) -> tuple[int, int, int]:
    """Its group, its first column in that, and its width."""
    group, index = divmod(panels.first + panel, panels.in_group)
    return group, index * PANEL, min(PANEL, panels.targets - index * PANEL)


@kernel
def pack(
    part: int,
    parts: int,
    filters: ndarray,
    packed: ndarray,
    space: ndarray,
    panels: Panels,
    turned: bool,
) -> None:
    """The filters' first axis is that of the targets, or if `turned` that of the sources."""
    taps, sources, targets, own = panels.taps, panels.sources, panels.targets, part * SPACE
    # They hold matrices with a row for each target: one in all, or one for each source.
    matrices, length = (sources, taps) if turned else (1, sources * taps)
    start, stop = share(panels.number, part, parts)
    for panel in range(start, stop):
        group, column, width = place_of(panels, panel)
        for matrix in range(matrices):
            origin = ((group * matrices + matrix) * targets + column) * length
            at, tap = panel * panels.size + matrix * PANEL, 0
            if turned:
                for ahead in range(0, width * length, 16):
                    prefetch(filters, origin + 4 * targets * length + ahead)
            if length == 1:
                for c in range(0, width, LANES):
                    store(packed, at + c, load(filters, origin + c, width - c), LANES)
                continue
            for first in range(0, length, LANES):
                for c in range(0, width, LANES):
                    block = (origin + c * length + first, length, width - c, length - first)
                    transpose(filters, block, space, (own + c, PANEL, LANES))
                for row in range(min(LANES, length - first)):
                    for c in range(0, PANEL, LANES):
                        value = load(space, own + row * PANEL + c, LANES)
                        store(packed, at + tap * panels.tap + c, value, LANES)
                    at, tap = (at, tap + 1) if tap + 1 < taps else (at + PANEL, 0)


@kernel
def unpack(
    part: int, parts: int, sums: ndarray, filters: ndarray, space: ndarray, panels: Panels
) -> None:
    """Add up the copies of the panels that `sums` holds."""
    length, own, copy = panels.sources * panels.taps, part * SPACE, panels.number * panels.size
    start, stop = share(panels.number, part, parts)
    for panel in range(start, stop):
        group, column, width = place_of(panels, panel)
        origin, at, tap = (group * panels.targets + column) * length, panel * panels.size, 0
        for first in range(0, length, LANES):
            rows = min(LANES, length - first)
            for row in range(rows):
                index = at + tap * panels.tap
                prefetch(sums, index + 4 * PANEL)
                for c in range(0, PANEL, LANES):
                    total, other = load(sums, index + c, LANES), index + c + copy
                    while other < len(sums):
                        total, other = total + load(sums, other, LANES), other + copy
                    store(space, own + row * PANEL + c, total, LANES)
                at, tap = (at, tap + 1) if tap + 1 < panels.taps else (at + PANEL, 0)
            for c in range(0, width, LANES):
                place = (origin + c * length + first, length, rows)
                transpose(space, (own + c, PANEL, rows, width - c), filters, place)
