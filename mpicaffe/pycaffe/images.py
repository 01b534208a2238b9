"""Images as pycaffe has them: rows, columns and R, G, B channels of floats."""

import os
from collections.abc import Sequence
from typing import IO, Any

import numpy as np

from mpicaffe.data import images as caffe_images
from mpicaffe.errors import import_extra, require

_LUMINANCE = (0.2125, 0.7154, 0.0721)  # scikit-image's
_BLUR_REACH = 4  # standard deviations

Size = Sequence[int] | np.ndarray


def load_image(filename: str | os.PathLike[str] | IO[bytes], color: bool = True) -> np.ndarray:
    """Values from 0 to 1, in three channels or one."""
    if isinstance(filename, str | os.PathLike):
        name = os.fspath(filename)
        content = caffe_images.read_image_file(name)
    else:
        name, content = "the image", filename.read()
    stored = caffe_images.decode_any_depth(content, name)
    image = stored / (np.iinfo(stored.dtype).max if stored.dtype.kind in "iu" else 1)
    if image.shape[2] < 3:
        image = image[..., :1].repeat(3 if color else 1, axis=2)
    elif color:
        image = image[..., 2::-1]
    else:
        opacity = image[..., 3:] if image.shape[2] == 4 else 1
        image = ((image[..., 2::-1] * opacity + (1 - opacity)) @ _LUMINANCE)[..., None]
    return image.astype(np.float32, order="C")


def resize_image(im: np.ndarray, new_dims: Size, interp_order: int = 1) -> np.ndarray:
    """Resample the first two axes, with pycaffe's two methods.

    One or three channels are blurred before they shrink, and fade to their least value beyond the
    border. Any other number keeps its corner pixels in place.
    """
    require(im.ndim == 3, f"an image must be rows x columns x channels, not {im.shape}")
    size = tuple(int(length) for length in new_dims)
    require(len(size) == 2 and min(size) > 0, f"an image cannot be resized to {size}")
    if interp_order <= 1 and size == im.shape[:2]:
        return im.astype(np.float32)
    is_picture = im.shape[2] in (1, 3)
    least = im.min() if is_picture else 0
    image = im.astype(np.float32) - np.float32(least)
    if interp_order > 1:
        return _resize_by_splines(image, size, interp_order, is_picture) + np.float32(least)
    weights = _blurring_weights if is_picture else _corner_weights
    rows, columns = (
        weights(old, new, interp_order).astype(np.float32)
        for old, new in zip(im.shape, size, strict=False)
    )
    resized = columns @ np.tensordot(rows, image, 1) + np.float32(least)
    if im.dtype.kind in "iu" and not is_picture:
        return np.floor(resized + 0.5)
    return resized


def flip_image(im: np.ndarray, scale: float = 128, is_flow: bool = False) -> np.ndarray:
    """LRCN's: a mirror image. A flow image's first channel is also subtracted from `scale`."""
    flipped = im[:, ::-1].copy()
    if is_flow:
        flipped[:, :, 0] = scale - flipped[:, :, 0]
    return flipped


def oversample(
    images: Sequence[np.ndarray] | np.ndarray, crop_dims: Size, flow: bool = False
) -> np.ndarray:
    """Ten crops of each image: the corners and the centre, and then their mirror images."""
    height, width = crop_dims
    crops: list[np.ndarray] = []
    for image in images:
        rows, columns = (0, image.shape[0] - height), (0, image.shape[1] - width)
        five = [image[y : y + height, x : x + width] for y in rows for x in columns]
        five.append(centre_crop(image, crop_dims))
        crops += five + [flip_image(crop, 1, flow) for crop in five]
    return np.array(crops, np.float32)


def centre_crop(image: np.ndarray, size: Size) -> np.ndarray:
    height, width = size
    y, x = (image.shape[0] - height) // 2, (image.shape[1] - width) // 2
    require(min(y, x) >= 0, f"cannot crop {height}x{width} from an image of {image.shape}")
    return image[y : y + height, x : x + width]


def _blurring_weights(old: int, new: int, order: int) -> np.ndarray:
    """The new x old matrix of a Gaussian blur, and then sampling at the new pixels' centres."""
    sampling = _sampling_weights((np.arange(new) + 0.5) * (old / new) - 0.5, old, order)
    sigma = (old / new - 1) / 2
    radius = int(_BLUR_REACH * sigma + 0.5)
    if radius <= 0:
        return sampling
    bell = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    bell /= bell.sum()
    return np.array([np.convolve(row, bell)[radius:-radius] for row in sampling])


def _corner_weights(old: int, new: int, order: int) -> np.ndarray:
    return _sampling_weights(np.linspace(0, old - 1, new), old, order)


def _sampling_weights(positions: np.ndarray, old: int, order: int) -> np.ndarray:
    if order == 0:
        positions = np.floor(positions + 0.5)
    return np.maximum(0, 1 - np.abs(positions[:, None] - np.arange(old)))


def _resize_by_splines(image: np.ndarray, size: Any, order: int, is_picture: bool) -> np.ndarray:
    module = "skimage.transform" if is_picture else "scipy.ndimage"
    library = import_extra(module, "io", "interp_order above 1")
    if is_picture:
        return library.resize(image, size, order=order, mode="constant")
    return library.zoom(image, [*np.divide(size, image.shape[:2]), 1], order=order)
