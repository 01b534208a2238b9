"""Copies of images, with what a detector found drawn on them."""

import colorsys
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from mpicaffe.data.images import opencv, read_image, resize_image
from mpicaffe.errors import require
from mpicaffe.log import log
from mpicaffe.tools.detections import Detection
from mpicaffe.tools.output import check_free, new_file, printable

_KEPT_SUFFIXES = (".jpg", ".jpeg", ".png")  # others are written as PNG
_LEGIBLE = 400  # pixels: a smaller image is enlarged by a whole factor, up to this
_GOLDEN = 0.381966  # of the circle of hues, so that neighbouring labels differ most


class Folder:
    """Has a file for each image, laid out like the images below the folder that they all share."""

    def __init__(
        self, folder: str, paths: Sequence[str], flag: str, rename: Callable[[str], str]
    ) -> None:
        """It refuses at once what it could not write later. `flag` named the folder."""
        require(os.path.isdir(folder) or not os.path.lexists(folder), f"{folder}: is not a folder")
        self._folder, self._rename = folder, rename
        self._root = os.path.commonpath([os.path.dirname(os.path.abspath(path)) for path in paths])
        self.waiting: dict[str, str] = {}  # by a file that is yet to be written: its image
        inputs = set(map(os.path.realpath, paths))
        for path in map(os.path.abspath, paths):
            target = self._target(path)
            require(
                os.path.realpath(target) not in inputs,
                f"{target}: is one of the images; give {flag} another folder",
            )
            other = self.waiting.setdefault(target, path)
            require(other == path, f"{other} and {path} would both be drawn as {target}")

    def take(self, path: str) -> str | None:
        """An image's file; but only once, if the image was named twice."""
        target = self._target(path)
        return target if self.waiting.pop(target, None) else None

    def _target(self, path: str) -> str:
        return self._rename(os.path.join(self._folder, os.path.relpath(path, self._root)))


class Captions:
    def __init__(self, names: Mapping[int, str]) -> None:
        self._names = names
        self._captions: dict[int, str] = {}

    def __getitem__(self, label: int) -> str:
        if label not in self._captions:
            name = printable(self._names.get(label, ""))
            if not all(map(_has_glyph, name)):
                log.warning('OpenCV\'s font cannot write "%s", so pictures say #%d', name, label)
                name = ""
            self._captions[label] = name or f"#{label}"
        return self._captions[label]


def zoom_for(image: np.ndarray) -> int:
    return max(1, _LEGIBLE // max(image.shape[:2]))


def enlarge(image: np.ndarray, zoom: int) -> np.ndarray:
    return resize_image(image, zoom * image.shape[0], zoom * image.shape[1], "NEAREST")


class Pictures:
    def __init__(
        self, folder: str, paths: Sequence[str], names: Mapping[int, str], *, overwrite: bool
    ) -> None:
        self._folder = Folder(folder, paths, "--draw", _with_kept_suffix)
        self._captions, self._overwrite = Captions(names), overwrite
        for target in self._folder.waiting:
            check_free(target, overwrite=overwrite)

    def write(self, path: str, found: Sequence[Detection]) -> None:
        if not (target := self._folder.take(path)):
            return
        image = read_image(path)
        zoom = zoom_for(image)
        image = enlarge(image, zoom)
        boxes = [([round(zoom * edge) for edge in each.box], each) for each in reversed(found)]
        for box, each in boxes:
            _outline(image, box, colour_of(each.label))
        for box, each in boxes:  # captions lie over all lines, and the best on top
            caption = f"{self._captions[each.label]} {each.score:.2f}"
            _write_above(image, box, caption, colour_of(each.label))
        is_encoded, content = opencv().imencode("." + target.rpartition(".")[2], image)
        require(is_encoded, f"{target}: the picture does not fit that format")
        with new_file(target, overwrite=self._overwrite) as partial:
            Path(partial).write_bytes(content)


def _with_kept_suffix(name: str) -> str:
    return name if name.lower().endswith(_KEPT_SUFFIXES) else f"{name}.png"


def _has_glyph(letter: str) -> bool:
    """OpenCV writes a question mark for a letter that it lacks."""
    given, unknown = (
        opencv().putText(np.zeros((40, 40), np.uint8), text, (5, 30), 0, 1, 255)
        for text in (letter, "?")
    )
    return letter.isascii() or not np.array_equal(given, unknown)


def colour_of(label: int) -> list[int]:
    """Light, for black text."""
    return [round(255 * part) for part in colorsys.hsv_to_rgb(label * _GOLDEN % 1, 0.6, 1)]


def pen_scale(image: np.ndarray) -> float:
    """Of lines and letters."""
    return max(1, max(image.shape) / 800)


def _outline(image: np.ndarray, box: list[int], colour: list[int]) -> None:
    left, top, right, bottom = box
    width = round(2 * pen_scale(image))
    opencv().rectangle(image, (left, top), (right - 1, bottom - 1), colour, width)


def _write_above(image: np.ndarray, box: list[int], caption: str, colour: list[int]) -> None:
    """But within the image."""
    cv2, (left, top, _, _), scale = opencv(), box, pen_scale(image)
    margin = round(2 * scale)
    font, stroke = (cv2.FONT_HERSHEY_SIMPLEX, 0.5 * scale), round(scale)
    (width, height), _ = cv2.getTextSize(caption, *font, stroke)
    width, height = width + 2 * margin, height + 3 * margin
    x, y = max(0, min(left, image.shape[1] - width)), max(top, height)
    cv2.rectangle(image, (x, y - height), (x + width, y), colour, cv2.FILLED)
    cv2.putText(image, caption, (x + margin, y - 2 * margin), *font, (0, 0, 0), stroke, cv2.LINE_AA)
