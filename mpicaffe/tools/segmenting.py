"""A class for each pixel of an image, from a net that scores pixels."""

import math
from collections.abc import Iterator, Mapping
from itertools import product
from random import Random

import numpy as np

from mpicaffe.data.images import read_image, resize_image
from mpicaffe.data.transformer import mean_values, read_mean_image, std_values
from mpicaffe.errors import format_shape, located, require
from mpicaffe.net import Net
from mpicaffe.tools.features import read_blob
from mpicaffe.tools.output import printable
from mpicaffe.tools.predict import image_input
from mpicaffe.tools.preprocessing import Preprocessing

_OVERLAP = 0.25  # of a tile, at least


class Segmenter:
    """Where a test would crop an image, this covers it with tiles of the crop's size."""

    def __init__(
        self, net: Net, output: str, preprocessing: Preprocessing, threshold: float | None
    ) -> None:
        """`threshold` is for a single score, above which a pixel is of class 1."""
        self._net, self._output, self._preprocessing = net, output, preprocessing
        self._input, self._threshold = net.blobs[image_input(net)], threshold
        given, found = self._input.shape, net.blobs[output].shape
        name = f'{net.origin}: "{output}" is {format_shape(found)}'
        require(
            len(found) == 4 and found[0] == given[0] and math.prod(found[2:]) > 1,
            f"{name}, which holds neither boxes nor a map of scores for each image",
        )
        require(
            all(map(_is_whole_fraction, found[2:], given[2:])),
            f"{name}, which is neither the input's {format_shape(given[2:])} nor a whole fraction "
            "of that, so where its pixels lie is unknown",
        )
        self.scores = found[1]
        require(
            self.scores > 1 or threshold is not None,
            f"{name}, with one score for each pixel, but from no Sigmoid; give a --threshold",
        )
        options = preprocessing.transform
        mean = read_mean_image(options)
        self._mean = (mean_values(options, given[1]) if mean is None else mean).astype(np.float32)
        self._gain = (options.scale / std_values(options, given[1])).astype(np.float32)

    def labels(self, path: str) -> np.ndarray:
        """At the image's own size."""
        image = read_image(path, color=self._preprocessing.channels == 3)
        with located(path):
            scores = self._score(self._prepare(image))
        planes = (resize_image(plane[..., None], *image.shape[:2])[..., 0] for plane in scores)
        best = next(planes).copy()
        if self.scores == 1:
            return (best > self._threshold).astype(np.uint8)
        labels = np.zeros(best.shape, np.min_scalar_type(self.scores - 1))
        for label, plane in enumerate(planes, 1):  # all at once might not fit into memory
            labels[plane > best] = label
            np.maximum(best, plane, out=best)
        return labels

    def _prepare(self, image: np.ndarray) -> np.ndarray:
        image = self._preprocessing.fit(image).image
        if resized := self._preprocessing.resized_crop:
            image = resized(image, Random())  # which a test does not draw from
        pixels = image.transpose(2, 0, 1)
        require(
            self._mean.shape in (pixels.shape, (len(pixels), 1, 1)),
            f"has the shape {format_shape(pixels.shape)} as an input, but the mean file has "
            f"{format_shape(self._mean.shape)}; give --mean_value",
        )
        return (pixels - self._mean) * self._gain

    def _score(self, pixels: np.ndarray) -> np.ndarray:
        """Scores x rows x columns. Tiles fade into each other: they see least at their edges."""
        _, height, width = pixels.shape
        tile = rows, columns = self._preprocessing.crop or (height, width)
        pixels = np.pad(pixels, ((0, 0), (0, max(rows - height, 0)), (0, max(columns - width, 0))))
        windows = list(product(*map(_spans, pixels.shape[1:], tile)))
        results = self._forward([pixels[:, down, across] for down, across in windows])
        if len(windows) == 1:
            return next(results)[:, :height, :width]
        fade = np.outer(*(np.bartlett(side + 2)[1:-1] for side in tile)).astype(np.float32)
        total = np.zeros((self.scores, *pixels.shape[1:]), np.float32)
        weights = np.zeros_like(total[0])
        for (down, across), scores in zip(windows, results, strict=True):
            total[:, down, across] += scores * fade
            weights[down, across] += fade
        total /= weights
        return total[:, :height, :width]

    def _forward(self, tiles: list[np.ndarray]) -> Iterator[np.ndarray]:
        """The scores of each, at its size."""
        engine, batch, shape = self._net.context.engine, self._input.shape[0], tiles[0].shape
        if self._input.shape[1:] != shape:
            self._input.reshape(batch, *shape)
        for start in range(0, len(tiles), batch):
            part = tiles[start : start + batch]
            with engine.filling(self._input.values.write()) as values:
                values[: len(part)], values[len(part) :] = part, part[-1]
            self._net.forward()
            for scores in read_blob(self._net, self._output)[: len(part)].astype(np.float32):
                require(np.isfinite(scores).all(), f'"{self._output}" has NaN or an infinity')
                yield resize_image(scores.transpose(1, 2, 0), *shape[1:]).transpose(2, 0, 1)


def shares(path: str, labels: np.ndarray, names: Mapping[int, str]) -> list[str]:
    """Lines of the file, a class's share of the pixels, its label and any name; largest first."""
    counts, lines = np.bincount(labels.ravel()), []
    for label in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)].tolist():
        fields = [path, f"{counts[label] / labels.size:.4f}", str(label)]
        fields += [names[label]] if label in names else []
        lines.append("\t".join(map(printable, fields)))
    return lines


def _spans(length: int, tile: int) -> list[slice]:
    count = math.ceil((length - tile) / (tile * (1 - _OVERLAP))) + 1
    starts = np.linspace(0, length - tile, count).round().astype(int).tolist()
    return [slice(start, start + tile) for start in starts]


def _is_whole_fraction(side: int, whole: int) -> bool:
    """Unpadded convolutions, as in the first U-Net, score only the input's centre."""
    stride = max(1, round(whole / side))
    return side == whole or (stride > 1 and abs(side - whole / stride) <= 1)
