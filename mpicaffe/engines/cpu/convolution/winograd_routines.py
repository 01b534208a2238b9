"""The code that depends on the tiling: straight runs of arithmetic in a few short loops.

Kernels call it by address. So they serve every tiling, and one more takes little time to compile.
"""

import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numba
from llvmlite import ir
from numba import carray, types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy import ndarray

from mpicaffe.engines.cpu.code_cache import compile_cached, source_version
from mpicaffe.engines.cpu.convolution.winograd_transforms import (
    Tiling,
    define_transform,
    matrices,
    transposed,
)
from mpicaffe.engines.cpu.jit import inline
from mpicaffe.engines.cpu.microkernel import PANEL
from mpicaffe.engines.cpu.simd import (
    LANES,
    fma,
    indices,
    load,
    magnitude,
    prefetch,
    splat,
    store,
    transpose,
)

_PLANE_AHEAD = 32  # elements
_PANEL_AHEAD = 2 * PANEL  # two rows on
_FILTERS_AHEAD = 4  # outputs

# `_compile` sets these in each copy of a routine.
_transform: Any = None
_ADDS = _ACTIVATES = False
_M_H = _M_W = _N_H = _N_W = _R_W = _TAPS = 0
_REACH: tuple[tuple[float, ...], ...] = ()

Sweep = tuple[int, int]  # the addresses of `_sweep` for whole vectors, and for a partial one


class Routines(NamedTuple):
    """A tiling, and the addresses of the routines that a pass needs."""

    m_h: int
    m_w: int
    r_h: int
    r_w: int
    read_x: Sweep
    read_dy: Sweep
    write: Sweep  # y, or adds to dx
    pack: int  # forward into planes of inputs x outputs, and backward of outputs x inputs
    unpack: int  # the transpose of forward's `pack`
    assess: int


@functools.cache
def routines(tiling: Tiling, ragged: tuple[bool, bool], *, is_forward: bool) -> Routines:
    """`ragged` says for inputs and outputs whether their count is no multiple of LANES."""

    def sweep(side: str, finish: str) -> Sweep:
        masks = False, ragged[side == "outputs"]
        whole, partial = (_compile_sweep(tiling, side, finish, masked).address for masked in masks)
        return whole, partial

    def other(function: Callable[..., int]) -> int:
        return int(_compile_other(tiling, function).address)

    first = (*tiling.outputs, *tiling.filter, sweep("inputs", "store"))
    if is_forward:
        rest = (0, 0), sweep("outputs", "activate"), other(_pack), 0, other(_assess)
    else:
        sweeps = sweep("outputs", "store"), sweep("inputs", "add")
        rest = *sweeps, other(_pack_transposed), other(_unpack), 0
    return Routines._make(first + rest)


@intrinsic
def call(typing: Any, address: Any, arrays: Any, numbers: Any) -> Any:
    """Run a routine on a tuple of `pointer`s and one of integers."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        places, arguments = (cgutils.unpack_tuple(builder, each) for each in values[1:])
        arguments[:0] = [builder.inttoptr(at, ir.FloatType().as_pointer()) for at in places]
        form = ir.FunctionType(values[0].type, [argument.type for argument in arguments])
        return builder.call(builder.inttoptr(values[0], form.as_pointer()), arguments)

    return types.intp(types.intp, indices(3), indices(len(numbers))), emit


@inline
def pointer(array: ndarray, index: int) -> int:
    return numba.intp(array.ctypes.data) + 4 * index


@inline
def panel_width(columns: int) -> int:
    return min(PANEL, -(-columns // LANES) * LANES)


@functools.cache
def _compile_sweep(tiling: Tiling, side: str, finish: str, masked: bool) -> Any:
    pair, is_inward = getattr(matrices(tiling), side), finish == "store"
    options: dict[str, Any] = {"masked": masked, "finish": finish}
    ahead = tiling.outputs[1], _PLANE_AHEAD
    if is_inward:
        transform = define_transform(pair, clipped="source", ahead=ahead, **options)
    else:
        transform = define_transform(
            transposed(pair), clipped="target", ahead=ahead[::-1], **options
        )
    variant = f"_{side}_{finish}_{masked:d}"
    kind = {"_ADDS": finish == "add", "_ACTIVATES": finish == "activate"}
    return _compile(_sweep, tiling, variant, _transform=transform, **kind)


@functools.cache
def _compile_other(tiling: Tiling, function: Callable[..., int]) -> Any:
    both = matrices(tiling)
    if function is _assess:
        transform = define_transform(transposed(both.outputs))
    elif function is _unpack:
        transform = define_transform(transposed(both.weights), ahead=(_PANEL_AHEAD, 0))
    else:
        transform = define_transform(both.weights, ahead=(0, _PANEL_AHEAD))
    reach = tuple(tuple(abs(matrix).max(axis=1).tolist()) for matrix in both.outputs)
    return _compile(function, tiling, "", _transform=transform, _REACH=reach)


def _compile(function: Callable[..., int], tiling: Tiling, variant: str, **names: Any) -> Any:
    """Every routine takes three pointers, and then integers."""
    (m_h, m_w), (r_h, r_w), (n_h, n_w) = *tiling, tiling.inputs
    numbers = [types.intp] * (function.__code__.co_argcount - 3)
    signature = types.intp(*[types.CPointer(types.float32)] * 3, *numbers)
    compiler = functools.partial(numba.cfunc, signature, error_model="numpy")
    name = f"winograd{function.__name__}{tiling.variant}{variant}"
    sizes = {"_M_H": m_h, "_M_W": m_w, "_N_H": n_h, "_N_W": n_w, "_R_W": r_w, "_TAPS": r_h * r_w}
    name += f"_{source_version(Path(__file__).parent):x}"
    return compile_cached(function, name, compiler, **sizes, **names)


def _sweep(  # type: ignore[no-untyped-def]
    first_pixel, first_plane, first_bias, height, width, pixel, pad_h, pad_w, rows, columns,
    row, plane, channels, first, stop, relu, start,
):  # fmt: skip
    """Transform the tiles from `first` on, skipping what lies before `start` in their plane.

    It stops after a vector that is in doubt, and returns its place in the plane, or else -1.
    """
    image, space, bias = carray(first_pixel, 1), carray(first_plane, 1), carray(first_bias, 1)
    line, floor = width * pixel, splat(bias, 0.0 if relu else -math.inf)
    done, lowest = divmod(start, row)
    index, i = divmod((first + done) // columns, rows)
    j = (first + done) % columns
    for tile in range(done, stop - first):
        top, left = i * _M_H - pad_h, j * _M_W - pad_w
        if _ADDS and j == 0:  # clear the rows that no earlier tile has reached
            fresh = max(0, top + _N_H - _M_H) if i else 0
            for at in range(fresh * width, min(top + _N_H, height) * width):
                for c in range(0, channels, LANES):
                    store(
                        image, index * height * line + at * pixel + c, splat(image, 0), channels - c
                    )
        origin = (index * height + top) * line + left * pixel
        window = (-top, height - top, -left, width - left)
        for c in range(lowest, channels, LANES):
            pixels, planes = (origin + c, line, pixel), (tile * row + c, _N_W * plane, plane)
            edge = (
                window,
                channels - c,
                load(bias, c, channels - c) if _ACTIVATES else floor,
                floor,
            )
            if not (_ADDS or _ACTIVATES):
                _transform(image, pixels, space, planes, edge)
            elif _transform(space, planes, image, pixels, edge):
                return planes[0]
        j, lowest = j + 1, 0
        if j == columns:
            index, i, j = (index, i + 1, 0) if i + 1 < rows else (index + 1, 0, 0)
    return -1


def _assess(first_plane: Any, first_result: Any, first_scale: Any, plane: int) -> int:
    """One vector's results before the bias, and the summed magnitudes of their terms."""
    space, line = carray(first_plane, 1), _N_W * plane
    (down, across), scale = _REACH, splat(space, 0)
    for i in range(len(down)):
        for j in range(len(across)):
            product = load(space, i * line + j * plane, LANES)
            scale = fma(magnitude(product), down[i] * across[j], scale)
    store(carray(first_scale, 1), 0, scale, LANES)
    _transform(space, (0, line, plane), carray(first_result, 1), (0, _M_W * LANES, LANES), None)
    return 0


@inline
def _fetch(filters: ndarray, at: int, count: int) -> None:
    for line in range(0, count, 16):
        prefetch(filters, at + line)


# The next three take the filters, a block of their transform, and room for LANES x LANES filters.
def _pack(plain, block, spare, inputs, outputs, start, stop, panel, plane):  # type: ignore[no-untyped-def]
    filters, packed, room = carray(plain, 1), carray(block, 1), carray(spare, 1)
    for c in range(start, stop, LANES):
        count = min(LANES, stop - c)
        for k in range(panel, min(panel + PANEL, outputs), LANES):
            origin = (k * inputs + c) * _TAPS
            for t in range(0, count * _TAPS, LANES):
                rows = (origin + t, inputs * _TAPS, outputs - k, count * _TAPS - t)
                transpose(filters, rows, room, (t * LANES, LANES, LANES))
            for i in range(LANES):
                _fetch(filters, origin + (i * inputs + LANES) * _TAPS, LANES * _TAPS)
                if i < count:
                    first = (c + i - start) * panel_width(outputs) + k - panel
                    place = (i * _TAPS * LANES, _R_W * LANES, LANES)
                    _transform(room, place, packed, (first, _N_W * plane, plane), None)
    return 0


def _pack_transposed(plain, block, spare, outputs, inputs, start, stop, panel, plane):  # type: ignore[no-untyped-def]
    filters, packed, room = carray(plain, 1), carray(block, 1), carray(spare, 1)
    for k in range(start, stop):
        for c in range(panel, min(panel + PANEL, inputs), LANES):
            origin = (k * inputs + c) * _TAPS
            _fetch(filters, origin + _FILTERS_AHEAD * inputs * _TAPS, LANES * _TAPS)
            for t in range(0, _TAPS, LANES):
                rows = (origin + t, _TAPS, inputs - c, _TAPS - t)
                transpose(filters, rows, room, (t * LANES, LANES, LANES))
            first = (k - start) * panel_width(inputs) + c - panel
            _transform(room, (0, _R_W * LANES, LANES), packed, (first, _N_W * plane, plane), None)
    return 0


def _unpack(plain, block, spare, inputs, outputs, start, stop, panel, plane):  # type: ignore[no-untyped-def]
    filters, packed, room = carray(plain, 1), carray(block, 1), carray(spare, 1)
    for c in range(start, stop, LANES):
        count = min(LANES, stop - c)
        for k in range(panel, min(panel + PANEL, outputs), LANES):
            origin = (k * inputs + c) * _TAPS
            for i in range(LANES):
                _fetch(filters, origin + (i * inputs + LANES) * _TAPS, LANES * _TAPS)
                if i < count:
                    first = (c + i - start) * panel_width(outputs) + k - panel
                    place = (i * _TAPS * LANES, _R_W * LANES, LANES)
                    _transform(packed, (first, _N_W * plane, plane), room, place, None)
            for t in range(0, count * _TAPS, LANES):
                rows = (t * LANES, LANES, count * _TAPS - t, outputs - k)
                transpose(room, rows, filters, (origin + t, inputs * _TAPS, count * _TAPS - t))
    return 0
