"""distort_param: random changes of colour."""

import math
from random import Random
from typing import Any

import numpy as np

from mpicaffe.data.images import opencv
from mpicaffe.errors import require
from mpicaffe.forks.ssd.augment.sampling import spread

_ORDERS = ([0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0])


class Distortion:
    def __init__(self, options: Any) -> None:
        self._options = options
        self._ranges = {
            "brightness": (-options.brightness_delta, options.brightness_delta),
            "contrast": (options.contrast_lower, options.contrast_upper),
            "saturation": (options.saturation_lower, options.saturation_upper),
            "hue": (-options.hue_delta, options.hue_delta),
        }
        for name, (lowest, highest) in self._ranges.items():
            is_factor = name in ("contrast", "saturation")
            need = f"0 <= {name}_lower <= {name}_upper" if is_factor else f"0 <= {name}_delta"
            is_sound = (0 if is_factor else -math.inf) <= lowest <= highest < math.inf
            require(is_sound or not self._chance(name), f"distort_param needs {need}")

    def __call__(self, image: np.ndarray, rng: Random) -> np.ndarray:
        require(image.dtype == np.uint8, "distort_param needs images of bytes, not of floats")
        brightness, hue = self._draw("brightness", 0, rng), self._draw("hue", 0, rng)
        contrast, saturation = self._draw("contrast", 1, rng), self._draw("saturation", 1, rng)
        is_contrast_first = rng.random() < 0.5
        image = _adjust(image, 1, brightness)
        if is_contrast_first:
            image = _adjust(image, contrast, 0)
        if image.shape[2] != 1 and (hue or saturation != 1):
            image = _tint(_require_colour(image), hue, saturation)
        if not is_contrast_first:
            image = _adjust(image, contrast, 0)
        if image.shape[2] != 1 and rng.random() < self._chance("random_order"):
            planes = opencv().split(_require_colour(image))
            image = opencv().merge([planes[i] for i in _ORDERS[int(rng.random() * len(_ORDERS))]])
        return image

    def _chance(self, name: str) -> float:
        return getattr(self._options, f"{name}_prob")

    def _draw(self, name: str, neutral: float, rng: Random) -> float:
        is_changed = rng.random() < self._chance(name)
        return spread(rng.random(), *self._ranges[name]) if is_changed else neutral


def _require_colour(image: np.ndarray) -> np.ndarray:
    channels = image.shape[2]
    require(channels == 3, f"has {channels} channels, but distort_param needs 3: set force_color")
    return image


def _adjust(image: np.ndarray, factor: float, shift: float) -> np.ndarray:
    """Rounded, and held within a byte."""
    if factor == 1 and not shift:
        return image
    return opencv().addWeighted(image, factor, image, 0, shift).reshape(image.shape)


def _tint(image: np.ndarray, hue: float, saturation: float) -> np.ndarray:
    """As in the fork, a hue goes round past 180, but stops at 0."""
    cv2 = opencv()
    hues, saturations, values = cv2.split(cv2.cvtColor(image, cv2.COLOR_BGR2HSV))
    planes = _adjust(hues, 1, hue), _adjust(saturations, saturation, 0), values
    return cv2.cvtColor(cv2.merge(planes), cv2.COLOR_HSV2BGR)
