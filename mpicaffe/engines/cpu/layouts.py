"""Converting float32 images between C order and channels-last, which transposes each."""

import math

from numba import uintp
from numpy import ndarray

from mpicaffe.engines.base import Engine
from mpicaffe.engines.cpu.jit import kernel, parts_for, share
from mpicaffe.engines.cpu.packing import turn
from mpicaffe.engines.cpu.simd import LANES
from mpicaffe.engines.layout import Layout, flat

_LEAST = 1 << 14  # elements; NumPy is done with fewer before a kernel has started
_BLOCK = 64  # pixels, so that the cache lines of both sides are finished before they are evicted


def convert(engine: Engine, source: ndarray, target: ndarray) -> bool:
    """Copy, if one is in each layout and a kernel pays. Returns whether it did."""
    if source.size < _LEAST or (pixels := math.prod(source.shape[2:])) < _BLOCK:
        return False
    to_last = source.flags.c_contiguous
    planar, packed = (source, target) if to_last else (target, source)
    is_last = Layout.CHANNELS_LAST.as_stored(packed).flags.c_contiguous
    if not (planar.flags.c_contiguous and is_last) or packed.flags.c_contiguous:
        return False
    sizes = (*source.shape[:2], pixels)
    _transpose(parts_for(engine, source.size), flat(source), flat(target), sizes, to_last)
    return True


@kernel
def _transpose(
    part: int, parts: int, source: ndarray, target: ndarray, sizes: tuple[int, ...], to_last: bool
) -> None:
    images, channels, pixels = sizes
    blocks, step = -(-pixels // _BLOCK), LANES if channels >= LANES else 1
    first, stop = share(images * blocks, part, parts)
    for index in range(first, stop):
        image, start = index // blocks, index % blocks * _BLOCK
        count = min(_BLOCK, pixels - start)
        for channel in range(0, channels, step):
            c = min(channel, channels - step)  # the last vector overlaps, since masks are slow
            plane = (image * channels + c) * pixels + start
            among = (image * pixels + start) * channels + c
            if step > 1 and to_last:
                turn(source, (plane, pixels), step, count, target, (among, channels))
            elif step > 1:
                turn(source, (among, channels), count, step, target, (plane, pixels))
            elif to_last:
                for pixel in range(count):
                    target[uintp(among + pixel * channels)] = source[uintp(plane + pixel)]
            else:
                for pixel in range(count):
                    target[uintp(plane + pixel)] = source[uintp(among + pixel * channels)]
