"""PriorBox: the default boxes around each cell of a feature map."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mpicaffe.errors import require
from mpicaffe.layers.base import Blobs, Layer, Saves

_SAME_RATIO = 1e-6


class Prior(NamedTuple):
    """One of a cell's boxes, in pixels."""

    width: float
    height: float
    right: float = 0  # of the cell's centre
    down: float = 0
    rows_down: float = 0  # in steps


class PriorBox(Layer):
    """Its bottoms, the feature map and the image, give only their sizes. The top holds the boxes,
    as fractions of the image, and then their variances.
    """

    param: Any
    bottoms = (2, 2)
    tops = (1, 1)
    reads = ("prior_box_param",)
    works_in_place = False
    saves = Saves()
    is_capturable = True
    clips_by_default = False

    @classmethod
    def cell_priors(cls, options: Any) -> list[Prior]:
        priors = []
        for index, given in enumerate(options.min_size):
            size = cls.side(given)
            priors += cls.squares(size)
            for larger in options.max_size[index : index + 1]:
                priors.append(Prior(*[math.sqrt(abs(size * cls.side(larger)))] * 2))
            roots = np.sqrt(np.array(_other_ratios(options), np.float32))
            priors += [Prior(size * root, size / root) for root in roots]
        return priors

    @staticmethod
    def side(size: float) -> float:
        return float(np.trunc(size))  # as in the fork, whose scripts do write fractions

    @staticmethod
    def squares(size: float) -> list[Prior]:
        return [Prior(size, size)]

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self.options = options = self.param.prior_box_param
        small, large = options.min_size, options.max_size
        require(small, "min_size is missing")
        require(all(1 <= size < math.inf for size in small), "min_size is in pixels, from 1 on")
        require(len(large) in (0, len(small)), "give max_size once for each min_size, or never")
        require(
            all(least < size < math.inf for least, size in zip(small, large, strict=False)),
            "each max_size must be greater than its min_size",
        )
        require(len(options.variance) in (0, 1, 4), "give variance once, or four times")
        for name in ("variance", "aspect_ratio"):
            require(all(value > 0 for value in getattr(options, name)), f"{name} must be positive")
        self.image_size = _pair(options, "img_size", "img_h", "img_w")
        self._steps = _pair(options, "step", "step_h", "step_w")
        self._cell = np.array(self.cell_priors(options), np.float32).astype(np.float64)
        self._made_for: tuple[float, ...] = ()

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        top[0].reshape(1, 2, bottom[0].height * bottom[0].width * len(self._cell) * 4)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        image = self.image_size or (bottom[1].height, bottom[1].width)
        if (sizes := (bottom[0].height, bottom[0].width, *image)) != self._made_for:
            self._priors = self.engine.from_host(self.priors(*sizes).astype(self.engine.dtype))
            self._made_for = sizes
        top[0].values.write()[...] = self._priors

    def priors(self, rows: int, columns: int, height: float, width: float) -> np.ndarray:
        """The top's values. They are rounded where the fork rounds them, because that decides
        between priors that overlap an object equally.
        """
        options, f32 = self.options, np.float32
        step_y, step_x = map(f32, self._steps or (height / rows, width / columns))
        widths, heights, right, down, rows_down = self._cell.T
        offset = f32(options.offset)
        x = (np.arange(columns, dtype=f32)[:, None] + offset) * step_x + right.astype(f32)
        y = (np.arange(rows, dtype=f32)[:, None, None] + offset + rows_down.astype(f32)) * step_y
        y += down.astype(f32)
        both = np.empty((2, rows, columns, len(self._cell), 4), f32)
        for edge, sign in enumerate((-0.5, 0.5)):
            both[0, ..., 2 * edge] = (x + sign * widths) / width
            both[0, ..., 2 * edge + 1] = (y + sign * heights) / height
        if options.clip if options.HasField("clip") else self.clips_by_default:
            both[0] = both[0].clip(0, 1)
        both[1] = list(options.variance) or 0.1
        return both.reshape(1, 2, -1)

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        for blob in bottom:
            blob.grads.clear()


def _other_ratios(options: Any) -> list[float]:
    ratios = [1.0]
    for ratio in options.aspect_ratio:
        if ratio > 0 and all(abs(ratio - known) >= _SAME_RATIO for known in ratios):
            ratios += [ratio, 1 / ratio] if options.flip else [ratio]
    return ratios[1:]


def _pair(options: Any, both: str, *each: str) -> tuple[float, float] | None:
    """A height and a width, if either spelling is given."""
    if any(map(options.HasField, each)):
        require(not options.HasField(both), f"give {both}, or {each[0]} and {each[1]}, not both")
    elif options.HasField(both):
        each = (both, both)
    else:
        return None
    for name in each:
        require(getattr(options, name) > 0, f"{name} must be given, and positive")
    return getattr(options, each[0]), getattr(options, each[1])
