"""The matrix products in Winograd's transformed domain, with all of the weights or one Block."""

from numpy import ndarray

from mpicaffe.engines.cpu.convolution.winograd_routines import panel_width
from mpicaffe.engines.cpu.convolution.winograd_sweeps import Planes
from mpicaffe.engines.cpu.convolution.winograd_weights import Block, Runs
from mpicaffe.engines.cpu.jit import inline, subroutine
from mpicaffe.engines.cpu.microkernel import PANEL, ByteRange, multiply_panel, piece_of, run_of
from mpicaffe.engines.cpu.register_tiles import ADD


@subroutine
def mix(
    space: ndarray, source: Planes, weights: ndarray, target: Planes, planes: int, tiles: int
) -> None:
    """Each plane of the target = that plane of the source x that plane of the weights."""
    (at, side), (target_at, other) = source, target
    weight_plane = len(weights) // planes
    step, panels = side.channels * panel_width(other.channels), -(-other.channels // PANEL)
    for plane in range(planes):
        for column in range(0, other.channels, PANEL):
            a_at = (at + plane * side.plane, side.row, 1)
            panel = plane * weight_plane + (other.skipped + column) * side.channels
            b_at = (panel, panel_width(other.channels))
            c_at = (target_at + plane * other.plane + column, other.row)
            sizes = (tiles, min(PANEL, other.channels - column), side.channels, 0)
            following = run_of(space, a_at[0] + side.plane, side.plane)
            turn = (column // PANEL, panels)
            ahead = run_of(weights, b_at[0] + step, step) + piece_of(following, turn)
            multiply_panel(space, a_at, weights, b_at, space, c_at, space, c_at, sizes, ahead)


@subroutine
def correlate(
    space: ndarray, x: Planes, dy: Planes, sums: ndarray, planes: int, tiles: int, flags: int
) -> None:
    """Each plane of the sums (+)= that plane of x, transposed, x that plane of dy."""
    (x_at, source), (dy_at, target) = x, dy
    sum_plane = len(sums) // planes
    width, panels = panel_width(target.channels), -(-target.channels // PANEL)
    for plane in range(planes):
        for k in range(0, target.channels, PANEL):
            a_at = (x_at + plane * source.plane, 1, source.row)
            b_at = (dy_at + plane * target.plane + k, target.row)
            c_at = (plane * sum_plane + k * source.whole + source.skipped * width, width)
            sizes = (source.channels, panel_width(target.channels - k), tiles, flags)
            following = run_of(space, dy_at + (plane + 1) * target.plane, target.plane)
            next_panel = run_of(sums, c_at[0] + source.whole * width, source.channels * width)
            ahead = next_panel + piece_of(following, (k // PANEL, panels))
            multiply_panel(space, a_at, space, b_at, sums, c_at, sums, c_at, sizes, ahead)


@inline
def _run_in_turn(array: ndarray, runs: Runs, turn: int, turns: int) -> ByteRange:
    start, stride, count, length = runs
    pieces = max(1, turns // max(1, count))
    run, piece = divmod(turn, pieces)
    whole = run_of(array, start + run * stride, length if run < count else 0)
    return piece_of(whole, (piece, pieces))


@inline
def _fetches(ahead: tuple[ndarray, Runs], plane: int, planes: int) -> tuple[int, ...]:
    array, runs = ahead
    first = _run_in_turn(array, runs, 2 * plane, 2 * planes)
    return first + _run_in_turn(array, runs, 2 * plane + 1, 2 * planes)


@subroutine
def mix_block(
    space: ndarray,
    source: Planes,
    weights: ndarray,
    block: Block,
    target: Planes,
    planes: int,
    tiles: int,
    ahead: tuple[ndarray, Runs],
) -> None:
    """One block's share of `mix`. Those of a panel come in the order of their rows."""
    (at, side), (target_at, other) = source, target
    column, width = block.panel - other.skipped, panel_width(block.columns)
    columns, flags = min(PANEL, other.channels - column), ADD if block.start else 0
    sizes = (tiles, columns, block.stop - block.start, flags)
    for plane in range(planes):
        a_at = (at + plane * side.plane + block.start, side.row, 1)
        b_at = (block.at + plane * block.plane, width)
        c_at = (target_at + plane * other.plane + column, other.row)
        runs = _fetches(ahead, plane, planes)
        multiply_panel(space, a_at, weights, b_at, space, c_at, space, c_at, sizes, runs)


@subroutine
def correlate_block(
    space: ndarray,
    x: Planes,
    dy: Planes,
    sums: ndarray,
    block: Block,
    planes: int,
    tiles: int,
    ahead: tuple[ndarray, Runs],
) -> None:
    (x_at, source), (dy_at, target) = x, dy
    sizes = (block.stop - block.start, panel_width(block.columns - block.panel), tiles, 0)
    for plane in range(planes):
        a_at = (x_at + plane * source.plane + block.start - source.skipped, 1, source.row)
        b_at = (dy_at + plane * target.plane + block.panel, target.row)
        c_at = (block.at + plane * block.plane, panel_width(block.columns))
        runs = _fetches(ahead, plane, planes)
        multiply_panel(space, a_at, space, b_at, sums, c_at, sums, c_at, sizes, runs)
