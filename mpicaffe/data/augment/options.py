"""Which fields of transform_param ask for augmentation, and checks that the steps share."""

import math
from collections.abc import Collection
from typing import TypeVar

import numpy as np

from mpicaffe.errors import require
from mpicaffe.formats import schema

GEOMETRY = ("resized_crop_param", "crop_pad")  # they move pixels, and so labels must follow
APPEARANCE = ("color_jitter_param", "erasing_param")  # they change a finished crop
FIELDS = (*GEOMETRY, *APPEARANCE, "std_value")

ATTEMPTS = 10  # at drawing a rectangle that fits its image
Ranges = schema.ResizedCropParameter | schema.ErasingParameter
Draw = TypeVar("Draw", float, np.ndarray)


def refuse(options: schema.TransformationParameter, fields: Collection[str], reason: str) -> None:
    for field, _ in options.ListFields():
        require(field.name not in fields, f"{field.name} cannot be used: {reason}")


def refuse_for_flow(options: schema.TransformationParameter) -> None:
    refuse(options, (*GEOMETRY, "color_jitter_param"), "it would falsify the motion in a flow")


def check_ranges(ranges: Ranges, name: str) -> None:
    require(
        0 < ranges.min_area_ratio <= ranges.max_area_ratio <= 1,
        f"{name} needs 0 < min_area_ratio <= max_area_ratio <= 1",
    )
    require(
        0 < ranges.min_aspect_ratio <= ranges.max_aspect_ratio < math.inf,
        f"{name} needs 0 < min_aspect_ratio <= max_aspect_ratio",
    )


def area_and_aspect(ranges: Ranges, first: Draw, second: Draw) -> tuple[Draw, Draw]:
    """From numbers in [0, 1). An aspect ratio is as likely as its inverse."""
    area = ranges.min_area_ratio + (ranges.max_area_ratio - ranges.min_area_ratio) * first
    spread = ranges.max_aspect_ratio / ranges.min_aspect_ratio
    return area, ranges.min_aspect_ratio * spread**second
