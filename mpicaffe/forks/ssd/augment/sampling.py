"""The batch_samplers, which choose the part of an image that is trained on."""

from collections.abc import Sequence
from random import Random
from typing import Any

import numpy as np

from mpicaffe.errors import require
from mpicaffe.forks.ssd.augment.scene import Size
from mpicaffe.forks.ssd.boxes import areas

MEASURES = ("jaccard_overlap", "sample_coverage", "object_coverage")
MAX_TRIALS = 10_000


def bounded_measures(constraint: Any) -> list[str]:
    given = {field.name for field, _ in constraint.ListFields()}
    return [name for name in MEASURES if given & {f"min_{name}", f"max_{name}"}]


def common_areas(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The leading axes are broadcast against each other."""
    width, height = (
        np.minimum(first[..., axis + 2], second[..., axis + 2])
        - np.maximum(first[..., axis], second[..., axis])
        for axis in (0, 1)
    )
    return np.maximum(width, 0) * np.maximum(height, 0)


class CropSampler:
    """One batch_sampler."""

    def __init__(self, options: Any) -> None:
        ranges, constraint = options.sampler, options.sample_constraint
        self.scales = ranges.min_scale, ranges.max_scale
        self.ratios = ranges.min_aspect_ratio, ranges.max_aspect_ratio
        require(
            0 < self.scales[0] <= self.scales[1] <= 1,
            "a batch_sampler needs 0 < min_scale <= max_scale <= 1",
        )
        require(
            0 < self.ratios[0] <= self.ratios[1] < np.inf,
            "a batch_sampler needs 0 < min_aspect_ratio <= max_aspect_ratio",
        )
        require(options.max_trials <= MAX_TRIALS, f"max_trials is limited to {MAX_TRIALS}")
        self._trials = self.most = options.max_trials if options.use_original_image else 0
        if options.HasField("max_sample"):
            self.most = min(self.most, options.max_sample)
        # The fork takes a crop that meets the first measure's bounds, whatever the others say.
        self._measure = next(iter(bounded_measures(constraint)), "")
        if self._measure:
            least, most = f"min_{self._measure}", f"max_{self._measure}"
            self._least = getattr(constraint, least)
            self._most = getattr(constraint, most) if constraint.HasField(most) else np.inf
            require(self._least <= self._most, f"{least} is larger than {most}")

    def find(self, boxes: np.ndarray, size: Size, rng: Random) -> np.ndarray:
        """The crops of all its trials that meet the constraint, as boxes."""
        trials = self._trials if self._measure else self.most
        draws = np.array([rng.random() for _ in range(4 * trials)]).reshape(4, trials)
        sides = np.minimum(self.sides(spread(draws[0], *self.scales), draws[1], size), 1)
        near = draws[2:] * (1 - sides)
        crops = np.concatenate([near, near + sides]).T
        if not self._measure:
            return crops
        common = common_areas(crops[:, None], boxes)
        if self._measure == "object_coverage":
            whole = areas(boxes)
        else:
            whole = areas(crops)[:, None]
            if self._measure == "jaccard_overlap":
                whole = whole + areas(boxes) - common
        shares = (common / whole).astype(np.float32)  # as the bounds are
        return crops[((shares >= self._least) & (shares <= self._most)).any(axis=1)]

    def sides(self, scales: np.ndarray, draws: np.ndarray, size: Size) -> np.ndarray:
        """The crops' widths and their heights, in fractions of an image of `size`."""
        roots = np.sqrt(self.aspect_ratios(draws, scales**2, scales**-2))
        return np.array([scales * roots, scales / roots])

    def aspect_ratios(self, draws: np.ndarray, least: np.ndarray, most: np.ndarray) -> np.ndarray:
        """Beyond `least` and `most`, a crop would not fit."""
        return np.minimum(np.maximum(spread(draws, *self.ratios), least), most)


def spread(draws: Any, lowest: Any, highest: Any) -> Any:
    return lowest + (highest - lowest) * draws


def choose_crop(
    samplers: Sequence[CropSampler], boxes: np.ndarray, size: Size, rng: Random
) -> np.ndarray | None:
    """Each crop that the samplers would find is as likely as any other.

    It draws among the places that they could fill until one is, so most of them never run.
    """
    places = [(sampler, place) for sampler in samplers for place in range(sampler.most)]
    found: dict[CropSampler, np.ndarray] = {}
    while places:
        sampler, place = places.pop(int(rng.random() * len(places)))
        if sampler not in found:
            found[sampler] = sampler.find(boxes, size, rng)
        if place < len(found[sampler]):
            return found[sampler][place]
    return None
