"""The resizes that come before the crop: NVCaffe's, Intel Caffe's, and the choice of one."""

import functools
import math
from collections.abc import Callable
from random import Random

import numpy as np

from mpicaffe.data.augment.resized_crop import ResizedCrop
from mpicaffe.data.images import resize_image
from mpicaffe.errors import require
from mpicaffe.formats import schema

Options = schema.TransformationParameter
# From and to rows x columns x channels. Only `random()` is used of the generator, because only
# that is promised to stay the same in every release of Python.
Resize = Callable[[np.ndarray, Random], np.ndarray]

_NVCAFFE_RANGES = ("img_rand_resize", "rand_resize_ratio", "vertical_stretch", "horizontal_stretch")
_NVCAFFE_FIELDS = [f"{name}_{end}" for name in _NVCAFFE_RANGES for end in ("lower", "upper")]


def resizes_as_nvcaffe(options: Options) -> bool:
    return any(field.name in _NVCAFFE_FIELDS for field, _ in options.ListFields())


def choose_resize(
    options: Options, crop: tuple[int, int] | None, *, training: bool = True
) -> Resize | None:
    asked = {
        _stretch: resizes_as_nvcaffe(options),
        _resize_short_side: options.HasField("random_resize_param"),
        _take_random_area: options.HasField("random_aspect_ratio_param"),
    }
    chosen = [resize for resize, is_asked in asked.items() if is_asked]
    if options.HasField("resized_crop_param"):
        require(not chosen, "give resized_crop_param or a fork's random resize, not both")
        return ResizedCrop(options.resized_crop_param, crop, training=training)
    if not chosen:
        return None
    require(
        len(chosen) == 1,
        "give only one of random_resize_param, random_aspect_ratio_param and NVCaffe's resize",
    )
    require(crop, "a random resize needs a crop_size")
    _check_ranges(options)
    return functools.partial(chosen[0], options, crop or (0, 0))


def describe_resize(options: Options) -> str:
    """The fields that decide where pixels go, which leaves out how they are interpolated."""
    values = {name: getattr(options, name) for name in _NVCAFFE_FIELDS}
    values["allow_upscale"] = options.allow_upscale and resizes_as_nvcaffe(options)
    for name in ("random_resize_param", "random_aspect_ratio_param"):
        if options.HasField(name):
            message = getattr(options, name)
            fields = (field.name for field in message.DESCRIPTOR.fields if not field.message_type)
            values |= {field: getattr(message, field) for field in fields}
    return " ".join(f"{name}: {value:g}" for name, value in values.items() if value)


def _check_ranges(options: Options) -> None:
    for name in _NVCAFFE_FIELDS:
        require(math.isfinite(getattr(options, name)), f"{name} must be a finite number")
    lower, upper = options.img_rand_resize_lower, options.img_rand_resize_upper
    require(
        (lower > 0) == (upper > 0) and lower <= upper,
        "give img_rand_resize_lower together with an img_rand_resize_upper that is no smaller",
    )
    sizes, area = options.random_resize_param, options.random_aspect_ratio_param
    require(sizes.min_size <= (sizes.max_size or math.inf), "min_size is larger than max_size")
    require(
        0 <= area.min_area_ratio <= area.max_area_ratio < math.inf,
        "min_area_ratio must lie between 0 and max_area_ratio",
    )
    require(0 < area.aspect_ratio_change <= 1, "aspect_ratio_change must be above 0, and at most 1")


def _stretch(options: Options, crop: tuple[int, int], image: np.ndarray, rng: Random) -> np.ndarray:
    old = image.shape[:2]
    short = min(old)
    if options.img_rand_resize_lower:
        short = _integer(rng, options.img_rand_resize_lower, options.img_rand_resize_upper)
    height, width = (side * short / min(old) for side in old)
    if options.rand_resize_ratio_lower >= 1 and options.rand_resize_ratio_upper > 1:
        long = short * _real(rng, options.rand_resize_ratio_lower, options.rand_resize_ratio_upper)
        is_wide = width > height or (width == height and rng.random() < 0.5)
        height, width = (short, long) if is_wide else (long, short)
    if min(options.vertical_stretch_lower, options.vertical_stretch_upper) > 0:
        height *= _real(rng, options.vertical_stretch_lower, options.vertical_stretch_upper)
    if min(options.horizontal_stretch_lower, options.horizontal_stretch_upper) > 0:
        width *= _real(rng, options.horizontal_stretch_lower, options.horizontal_stretch_upper)
    rows, columns = max(crop[0], int(height + 0.5)), max(crop[1], int(width + 0.5))
    if not options.allow_upscale:
        rows, columns = min(rows, old[0]), min(columns, old[1])
    shrinks = rows <= old[0] and columns <= old[1]
    method = options.interpolation_algo_down if shrinks else options.interpolation_algo_up
    name = Options.InterpolationAlgo.Name(method).removeprefix("INTER_")
    return resize_image(image, rows, columns, name)


def _resize_short_side(
    options: Options, crop: tuple[int, int], image: np.ndarray, rng: Random
) -> np.ndarray:
    sizes, old = options.random_resize_param, image.shape[:2]
    lowest = sizes.min_size or min(old)
    short = _integer(rng, lowest, max(lowest, sizes.max_size or max(old)))
    return _to_short_side(image, short, _method(sizes.resize_param, rng))


def _take_random_area(
    options: Options, crop: tuple[int, int], image: np.ndarray, rng: Random
) -> np.ndarray:
    area = options.random_aspect_ratio_param
    height, width = image.shape[:2]
    method = _method(area.resize_param, rng)
    for _ in range(area.max_attempt):
        side = math.sqrt(height * width * _real(rng, area.min_area_ratio, area.max_area_ratio))
        change = _real(rng, area.aspect_ratio_change, 1 / area.aspect_ratio_change)
        rows, columns = int(side * change), int(side / change)
        if rng.random() < 0.5:
            rows, columns = columns, rows
        if 0 < rows <= height and 0 < columns <= width:
            top, left = _integer(rng, 0, height - rows), _integer(rng, 0, width - columns)
            return resize_image(image[top : top + rows, left : left + columns], *crop, method)
    return _to_short_side(image, max(crop), method)


def _to_short_side(image: np.ndarray, short: int, method: str) -> np.ndarray:
    old = image.shape[:2]
    rows, columns = (int(np.float32(side) / min(old) * short) for side in old)
    return resize_image(image, rows, columns, method)


def _method(options: schema.ResizeParameter, rng: Random) -> str:
    modes = options.interp_mode or [options.LINEAR]
    return schema.ResizeParameter.Interp_mode.Name(modes[_integer(rng, 0, len(modes) - 1)])


def _real(rng: Random, lowest: float, highest: float) -> float:
    return lowest + (highest - lowest) * rng.random()


def _integer(rng: Random, lowest: int, highest: int) -> int:
    return lowest + int((highest - lowest + 1) * rng.random())
