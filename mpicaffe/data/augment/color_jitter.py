"""color_jitter_param: brightness, contrast, saturation and hue, in a random order."""

import itertools
import math

import numpy as np
from numpy import float32, ndarray

from mpicaffe.data.batch import BatchRequest
from mpicaffe.engines.cpu.jit import inline, kernel, share, subroutine
from mpicaffe.errors import require
from mpicaffe.formats import schema

_NAMES = ("brightness", "contrast", "saturation", "hue")
_BRIGHTNESS, _CONTRAST, _SATURATION, _HUE = range(4)
_BLUE, _GREEN, _RED = float32(0.114), float32(0.587), float32(0.299)  # their shares of grey


class ColorJitter:
    def __init__(self, options: schema.ColorJitterParameter, channels: int) -> None:
        amounts = np.array([getattr(options, name) for name in _NAMES])
        for name, amount in zip(_NAMES, amounts, strict=True):
            require(0 <= amount < math.inf, f"{name} must be a finite number of at least 0")
        require(options.hue <= 0.5, "hue must be at most 0.5, which is half a circle")
        require(amounts.any(), f"color_jitter_param needs one of {', '.join(_NAMES)}")
        require(
            channels in (1, 3),
            f"color_jitter_param needs grey or B, G, R images, but these have {channels} channels",
        )
        self._lowest = np.append(np.maximum(1 - amounts[:_HUE], 0), -options.hue)
        self._spread = np.append(1 + amounts[:_HUE], options.hue) - self._lowest
        self._orders = np.array(list(itertools.permutations(np.flatnonzero(amounts))), np.int64)
        # Compile here: the prefetch thread may be left behind at any moment when the job ends.
        adjust(np.empty((0, channels, 1, 1), np.uint8), self._orders[:0], np.empty((0, 4), float32))

    def __call__(self, crops: ndarray, request: BatchRequest) -> None:
        """Change images, or clips of frames, of channels x rows x columns in place."""
        require(crops.dtype == np.uint8, "color_jitter_param needs images of bytes, not of floats")
        draws = request.uniforms("color", 5)
        factors = (self._lowest + self._spread * draws[:, :4]).astype(float32)
        orders = self._orders[(draws[:, 4] * len(self._orders)).astype(np.int64)]
        if crops.ndim == 5:  # a clip's frames share its draws
            orders, factors = (each.repeat(crops.shape[1], axis=0) for each in (orders, factors))
            crops = crops.reshape(-1, *crops.shape[2:])

        def work(items: range) -> None:
            piece = slice(items.start, items.stop)
            adjust(crops[piece], orders[piece], factors[piece])

        request.workers.run(work, range(len(crops)))


def adjust(images: ndarray, orders: ndarray, factors: ndarray) -> None:
    """Bytes in C order. Each image has a row of steps, and a factor for each of the four steps."""
    count, channels, height, width = images.shape
    _adjust(1, images.reshape(count, channels * height * width), channels, orders, factors)


@inline
def _byte(value: float32) -> np.uint8:
    return np.uint8(np.int32(min(max(value + float32(0.5), float32(0)), float32(255))))


@subroutine
def _scale(values: ndarray, factor: float32, shift: float32) -> None:
    for i in range(len(values)):
        values[i] = _byte(float32(values[i]) * factor + shift)


@subroutine
def _average(values: ndarray) -> float:
    total = 0
    for i in range(len(values)):
        total += values[i]
    return total / len(values)


@subroutine
def _saturate(blue: ndarray, green: ndarray, red: ndarray, factor: float32) -> None:
    for i in range(len(blue)):
        b, g, r = float32(blue[i]), float32(green[i]), float32(red[i])
        grey = (_BLUE * b + _GREEN * g + _RED * r) * (float32(1) - factor)
        blue[i] = _byte(b * factor + grey)
        green[i] = _byte(g * factor + grey)
        red[i] = _byte(r * factor + grey)


@inline
def _level(hue: float32, own: int, top: float32, chroma: float32) -> np.uint8:
    """A channel is `top` within a sixth of its `own` hue, and falls by `chroma` over the next."""
    distance = abs(hue - float32(own) * chroma)
    distance = min(distance, abs(distance - float32(6) * chroma))
    return _byte(top - min(max(distance - chroma, float32(0)), chroma))


@subroutine
def _turn_hue(blue: ndarray, green: ndarray, red: ndarray, turns: float32) -> None:
    """Hues are in sixths of a circle from red, times the chroma, which saves a division."""
    sixths = float32(6) * turns
    for i in range(len(blue)):
        b, g, r = float32(blue[i]), float32(green[i]), float32(red[i])
        top = max(b, g, r)
        chroma = top - min(b, g, r)
        hue = b - r + float32(2) * chroma if top == g else r - g + float32(4) * chroma
        hue = (g - b if top == r else hue) + sixths * chroma
        red[i] = _level(hue, 0, top, chroma)
        green[i] = _level(hue, 2, top, chroma)
        blue[i] = _level(hue, 4, top, chroma)


@kernel
def _adjust(
    part: int, parts: int, images: ndarray, channels: int, orders: ndarray, factors: ndarray
) -> None:
    size = images.shape[1] // channels
    first, stop = share(len(images), part, parts)
    for n in range(first, stop):
        image = images[n]
        blue, green, red = image[:size], image[size : 2 * size], image[2 * size :]
        for step in orders[n]:
            factor = factors[n, step]
            if step == _BRIGHTNESS:
                _scale(image, factor, float32(0))
            elif step == _CONTRAST:
                grey = _average(blue)
                if channels == 3:
                    grey = _BLUE * grey + _GREEN * _average(green) + _RED * _average(red)
                _scale(image, factor, float32(grey * (1 - factor)))
            elif step == _SATURATION and channels == 3:
                _saturate(blue, green, red, factor)
            elif step == _HUE and channels == 3:
                _turn_hue(blue, green, red, factor)
