"""Detections in the files that the VOC, COCO and ILSVRC scoring programs read."""

import json
import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from mpicaffe.errors import require
from mpicaffe.forks.ssd.head import HeadReader
from mpicaffe.forks.ssd.image_list import ImageList
from mpicaffe.forks.ssd.label_map import read_label_map
from mpicaffe.formats.files import replacing, writing
from mpicaffe.log import log

_FORMATS = ("VOC", "COCO", "ILSVRC")
NEEDED = ("output_directory", "output_format", "label_map_file", "name_size_file")
Found = dict[int, np.ndarray]  # by an image's place in the list: rows of label, score and box


class ResultFiles:
    """Keeps each image's latest detections, and writes them whenever it has all images'."""

    def __init__(self, layer: HeadReader, options: Any, labels: Iterable[int]) -> None:
        self._layer, self._format = layer, options.output_format
        self._is_writer = layer.context.communicator.rank == 0
        require(
            self._format in _FORMATS,
            f'output_format is "{self._format}", and must be one of {", ".join(_FORMATS)}',
        )
        self._prefix = os.path.join(options.output_directory, options.output_name_prefix)
        self._images = ImageList(options.name_size_file, options.resize_param)
        self._count = options.num_test_image or len(self._images.names)
        require(
            self._count <= len(self._images.names),
            f"num_test_image is {self._count}, "
            f"but {options.name_size_file} names only {len(self._images.names)} images",
        )
        # Of several names for one label, the first.
        names = {item.label: item.name for item in reversed(read_label_map(options.label_map_file))}
        self._names = {label: names.get(label, "") for label in labels}
        for label, name in self._names.items():
            require(name, f"{options.label_map_file}: has no name for the label {label}")
        self._found: Found = {}
        self.latest: Found = {}  # of this rank's last batch
        self.is_gathered = False  # whether an evaluator brings all ranks' batches to `keep`

    def add(self, found: list[np.ndarray]) -> None:
        """One batch's detections, by image."""
        layer, is_first = self._layer, not self.latest
        numbered = enumerate(found, self._images.advance(layer, len(found)))
        self.latest = {number % self._count: rows for number, rows in numbered}
        if layer.context.ranks > 1 and not self.is_gathered:
            if is_first:
                reason = "on several ranks, only a test saves its results"
                layer.report_ignored(layer.options, ["save_output_param"], reason)
            return
        if is_first and self._is_writer:  # to fail before a long test, not after it
            with writing(folder := os.path.dirname(self._prefix)):
                os.makedirs(folder, exist_ok=True)
        if not self.is_gathered:
            self.keep([self.latest])

    def keep(self, batches: Iterable[Found]) -> None:
        for found in batches:
            self._found |= found
        if len(self._found) == self._count:
            if self._is_writer:
                self._write()
            self._found = {}

    def _write(self) -> None:
        if self._format == "COCO":
            entries = (
                json.dumps(
                    {
                        "image_id": _number_or_text(image),
                        "category_id": _number_or_text(self._names[label]),
                        "bbox": box,
                        "score": float(f"{score:.9g}"),
                    }
                )
                for image, label, score, box in self._detections()
            )
            self._save(".json", ["[\n", ",\n".join(entries), "\n]\n"])
        elif self._format == "ILSVRC":
            lines = (_line(f"{image} {label}", *rest) for image, label, *rest in self._detections())
            self._save(".txt", lines)
        else:
            by_label: dict[int, list[str]] = {label: [] for label in self._names}
            for image, label, score, box in self._detections():
                by_label[label].append(_line(image, score, box))
            for label, own in by_label.items():
                self._save(f"{self._names[label]}.txt", own)
        log.info("Wrote the detections in %d images to %s*", self._count, self._prefix)

    def _detections(self) -> Iterator[Any]:
        """Image name, label, score, and the box as left, top, width and height."""
        for index, rows in sorted(self._found.items()):
            rows = rows[np.isfinite(rows).all(axis=1)]  # the formats cannot spell the others
            boxes = self._images.in_pixels(rows[:, 2:], index)
            boxes[:, 2:] -= boxes[:, :2]
            rounded = np.floor((boxes * 100).astype(float) + 0.5) / 100
            for (label, score), box in zip(rows[:, :2].tolist(), rounded.tolist(), strict=True):
                yield self._images.names[index], int(label), score, box

    def _save(self, ending: str, lines: Iterable[str]) -> None:
        with (
            replacing(self._prefix + ending) as partial,
            open(partial, "w", encoding="utf-8", errors="surrogateescape") as file,
        ):
            file.writelines(lines)


def _line(start: str, score: float, box: list[float]) -> str:
    left, top, width, height = map(int, box)
    return f"{start} {score:g} {left} {top} {left + width} {top + height}\n"


def _number_or_text(name: str) -> int | str:
    """COCO's ids are numbers."""
    return int(name) if name.isascii() and name.isdecimal() and len(name) < 100 else name
