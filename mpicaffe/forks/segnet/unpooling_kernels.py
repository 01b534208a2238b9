"""Channels-last unpooling."""

import math

from numpy import ndarray

from mpicaffe.engines.cpu.jit import kernel, parts_for, share
from mpicaffe.engines.layout import Layout, flat
from mpicaffe.forks.segnet import upsample


class Unpooling(upsample.Unpooling):
    name = "compiled"
    layout = Layout.CHANNELS_LAST

    def forward(self, x: ndarray, mask: ndarray, y: ndarray) -> None:
        self._run(x, mask, y, forward=True)

    def backward(self, dy: ndarray, mask: ndarray, dx: ndarray) -> None:
        self._run(dx, mask, dy, forward=False)

    def _run(self, small: ndarray, mask: ndarray, large: ndarray, *, forward: bool) -> None:
        parts, sizes = parts_for(self.engine, large.size), large.shape[:2]
        areas = math.prod(small.shape[2:]), math.prod(large.shape[2:])
        _move(parts, flat(small), flat(mask), flat(large), (*sizes, *areas), forward)


@kernel
def _move(
    part: int,
    parts: int,
    small: ndarray,
    mask: ndarray,
    large: ndarray,
    sizes: tuple[int, int, int, int],
    forward: bool,
) -> None:
    images, channels, pixels, area = sizes
    first, stop = share(images, part, parts)
    for n in range(first, stop):
        image = large[n * area * channels : (n + 1) * area * channels]
        if forward:
            image[:] = 0
        for pixel in range(n * pixels, (n + 1) * pixels):
            at = pixel * channels
            values, places = small[at : at + channels], mask[at : at + channels]
            for c in range(len(values)):
                # A script may have changed the mask since the layer checked it.
                place = min(max(int(places[c]), 0), area - 1) * channels + c
                if forward:
                    image[place] = values[c]
                else:
                    values[c] = image[place]
