"""Kernels that take filters into Winograd's transformed domain, and gradients back out.

There the weights are one matrix for each position in a tile, stored in the microkernel's panels.
The kernels' `sizes` is (outputs, inputs, stride between those planes), and their `space` holds
LANES x LANES filters for each part.
"""

import functools
from typing import NamedTuple

from numpy import ndarray

from mpicaffe.engines.cpu.jit import Kernel, inline, share, subroutine
from mpicaffe.engines.cpu.microkernel import PANEL
from mpicaffe.engines.cpu.simd import LANES, load, store, transpose
from mpicaffe.engines.cpu.winograd_transforms import define_transform, matrices

_AHEAD = 2 * PANEL  # two rows on

Sizes = tuple[int, int, int]


class WeightKernels(NamedTuple):
    pack: Kernel  # into planes of inputs x outputs
    pack_transposed: Kernel  # into planes of outputs x inputs
    unpack: Kernel  # the transpose of `pack`, on the sum of several packed arrays


@inline
def panel_width(columns: int) -> int:
    return min(PANEL, -(-columns // LANES) * LANES)


@inline
def _in_panels(row: int, column: int, rows: int, columns: int) -> int:
    return column // PANEL * PANEL * rows + row * panel_width(columns) + column % PANEL


@inline
def _own_rows(panel: int, rows: int, columns: int, part: int, parts: int) -> tuple[int, int]:
    """The panels are shared out end to end, so that a part packs those that it will read."""
    start, stop = share(-(-columns // PANEL) * rows, part, parts)
    before = panel // PANEL * rows
    return max(0, start - before), min(rows, stop - before)


@subroutine
def _add_copies(packed: ndarray, at: int, plane: int, planes: int) -> None:
    """Add the later arrays' values to the first's, for one vector in each plane."""
    for copy in range(planes * plane, len(packed), planes * plane):
        for p in range(at, at + planes * plane, plane):
            store(packed, p, load(packed, p, LANES) + load(packed, copy + p, LANES), LANES)


@functools.cache
def weight_kernels(m: int, r: int) -> WeightKernels:
    matrix, n, taps = matrices(m, r).weights, m + r - 1, r * r
    expand = define_transform(matrix, ahead=(0, _AHEAD))
    reduce = define_transform(matrix.T, ahead=(_AHEAD, 0))
    block = taps * LANES * LANES

    def pack(
        part: int, parts: int, weights: ndarray, packed: ndarray, space: ndarray, sizes: Sizes
    ) -> None:
        outputs, inputs, plane = sizes
        at = part * block
        for panel in range(0, outputs, PANEL):
            start, stop = _own_rows(panel, -(-inputs // LANES), outputs, part, parts)
            for c in range(start * LANES, stop * LANES, LANES):
                count = min(LANES, inputs - c)
                for k in range(panel, min(panel + PANEL, outputs), LANES):
                    origin = (k * inputs + c) * taps
                    for t in range(0, count * taps, LANES):
                        rows = (origin + t, inputs * taps, outputs - k, count * taps - t)
                        transpose(weights, rows, space, (at + t * LANES, LANES, LANES))
                    for i in range(count):
                        filters = (at + i * taps * LANES, r * LANES, LANES)
                        planes = (_in_panels(c + i, k, inputs, outputs), n * plane, plane)
                        expand(space, filters, packed, planes, None)

    def pack_transposed(
        part: int, parts: int, weights: ndarray, packed: ndarray, space: ndarray, sizes: Sizes
    ) -> None:
        outputs, inputs, plane = sizes
        at = part * block
        for panel in range(0, inputs, PANEL):
            start, stop = _own_rows(panel, outputs, inputs, part, parts)
            for k in range(start, stop):
                for c in range(panel, min(panel + PANEL, inputs), LANES):
                    for t in range(0, taps, LANES):
                        rows = ((k * inputs + c) * taps + t, taps, inputs - c, taps - t)
                        transpose(weights, rows, space, (at + t * LANES, LANES, LANES))
                    planes = (_in_panels(k, c, outputs, inputs), n * plane, plane)
                    expand(space, (at, r * LANES, LANES), packed, planes, None)

    def unpack(
        part: int, parts: int, packed: ndarray, weights: ndarray, space: ndarray, sizes: Sizes
    ) -> None:
        outputs, inputs, plane = sizes
        at, (start, stop) = part * block, share(-(-inputs // LANES), part, parts)
        for panel in range(0, outputs, PANEL):
            for c in range(start * LANES, stop * LANES, LANES):
                count = min(LANES, inputs - c)
                for k in range(panel, min(panel + PANEL, outputs), LANES):
                    for i in range(count):
                        filters = (at + i * taps * LANES, r * LANES, LANES)
                        planes = (_in_panels(c + i, k, inputs, outputs), n * plane, plane)
                        _add_copies(packed, planes[0], plane, n * n)
                        reduce(packed, planes, space, filters, None)
                    for t in range(0, count * taps, LANES):
                        rows = (at + t * LANES, LANES, count * taps - t, outputs - k)
                        place = ((k * inputs + c) * taps + t, inputs * taps, count * taps - t)
                        transpose(space, rows, weights, place)

    return WeightKernels(*(Kernel(each, f"_{m}_{r}") for each in (pack, pack_transposed, unpack)))
