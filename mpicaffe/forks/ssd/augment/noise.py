"""noise_param: filters on the resized image."""

from collections.abc import Callable
from random import Random
from typing import Any

import numpy as np

from mpicaffe.data.images import opencv
from mpicaffe.errors import require
from mpicaffe.forks.ssd.augment.resizing import as_colour


class Noise:
    def __init__(self, options: Any) -> None:
        require(
            not options.convert_to_lab,
            "convert_to_lab is not supported: SSD's Caffe reads the bytes of its floats as pixels",
        )
        specks = options.saltpepper_param
        require(
            not options.saltpepper or (specks.value and 0 <= specks.fraction <= 1),
            "saltpepper needs a saltpepper_param with a value, and a fraction from 0 to 1",
        )
        require(options.jpeg <= 100, "jpeg is a quality of at most 100")
        self._options = options

    def __call__(self, image: np.ndarray, rng: Random) -> np.ndarray:
        cv2, options, shape = opencv(), self._options, image.shape
        require(
            image.dtype == np.uint8 and shape[2] in (1, 3),
            "noise_param needs images of bytes, with 1 or 3 channels",
        )
        require(shape[2] == 3 or not options.convert_to_hsv, "convert_to_hsv needs 3 channels")
        if options.decolorize and shape[2] == 3:
            image = cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), cv2.COLOR_GRAY2BGR)
        if options.gauss_blur:
            image = cv2.GaussianBlur(image, (7, 7), 1.5)
        if options.hist_eq:
            image = _on_luma(image, cv2.equalizeHist)
        if options.clahe:
            image = _on_luma(image, cv2.createCLAHE(clipLimit=4).apply)
        if options.jpeg > 0:
            _, content = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, int(options.jpeg)])
            image = cv2.imdecode(content, cv2.IMREAD_UNCHANGED)
        if options.erode:
            image = cv2.erode(image, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (3, 3)))
        if options.posterize:
            image = image // 64 * 64 + 32
        if options.inverse:
            image = ~image
        if options.saltpepper:
            image = _speckle(image.reshape(shape), options.saltpepper_param, rng)
        if options.convert_to_hsv:
            image = cv2.cvtColor(image, cv2.COLOR_BGR2HSV)
        return image.reshape(shape)


def _on_luma(image: np.ndarray, change: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    if image.shape[2:] != (3,):
        return change(image)
    cv2 = opencv()
    luma, *chroma = cv2.split(cv2.cvtColor(image, cv2.COLOR_BGR2YCrCb))
    return cv2.cvtColor(cv2.merge([change(luma), *chroma]), cv2.COLOR_YCrCb2BGR)


def _speckle(image: np.ndarray, options: Any, rng: Random) -> np.ndarray:
    pixels = image.copy().reshape(-1, image.shape[2])
    # RandomState, unlike Generator, draws the same in every release of NumPy.
    places = np.random.RandomState(int(rng.random() * 2**32)).randint(
        len(pixels), size=int(options.fraction * len(pixels))
    )
    pixels[places] = as_colour(np.trunc(list(options.value)), image, "saltpepper_param.value")
    return pixels.reshape(image.shape)
