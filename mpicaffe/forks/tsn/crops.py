"""TSN's crops for training: of a few sizes, and at a few places."""

from random import Random
from typing import Any

import numpy as np

from mpicaffe.forks.videocaffe.reader import Crop

_RATIOS = (1, 0.875, 0.75, 0.66)
_SNAP = 3  # a side that is nearer than this to crop_size is made equal to it
# Rows and columns, in quarters of the room that the crop leaves.
_PLACES = ((0, 0), (0, 4), (4, 0), (4, 4), (2, 2))
_MORE_PLACES = ((0, 2), (4, 2), (2, 0), (2, 4), (1, 1), (1, 3), (3, 1), (3, 3))


def crop_sizes(options: Any, short_side: int) -> list[tuple[int, int]]:
    ratios = np.array(options.scale_ratios or _RATIOS, np.float32)  # as the fork rounds
    sides = (ratios * np.float32(short_side)).astype(int).clip(1).tolist()
    sides = [options.crop_size if abs(side - options.crop_size) < _SNAP else side for side in sides]
    return [
        (height, width)
        for i, height in enumerate(sides)
        for j, width in enumerate(sides)
        if abs(i - j) <= options.max_distort
    ]


def draw_crop(options: Any, height: int, width: int, random: Random) -> Crop:
    size = options.crop_size, options.crop_size
    if options.multi_scale:
        size = random.choice(crop_sizes(options, min(height, width)))
    rows, columns = height - size[0], width - size[1]
    if not options.fix_crop:
        return Crop(random.randrange(rows + 1), random.randrange(columns + 1), *size)
    row, column = random.choice(_PLACES + _MORE_PLACES * options.more_fix_crop)
    return Crop(rows // 4 * row, columns // 4 * column, *size)
