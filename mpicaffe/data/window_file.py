"""R-CNN's window files.

Each image has "# index", its path, channels, height, width and the number of its windows. Each
window has a class, an overlap, and the corners x1, y1, x2, y2, which are inside it.
"""

from array import array
from typing import NamedTuple

import numpy as np

from mpicaffe.data.lists import FileList, numbered_lines
from mpicaffe.errors import UserError, require


class WindowFile(NamedTuple):
    images: FileList
    channels: int
    windows: np.ndarray  # one row each: line number, image, class, x1, y1, x2, y2
    overlaps: np.ndarray


class _Words:
    """As in Caffe, it does not matter where lines end, except after a path with spaces."""

    def __init__(self, source: str) -> None:
        self._lines = numbered_lines(source)
        self._rest = ""
        self.line_number = 0

    def has_more(self) -> bool:
        if not self._rest:
            self.line_number, self._rest = next(self._lines, (self.line_number, ""))
        return bool(self._rest)

    def take(self) -> str:
        self.has_more()
        word, self._rest = [*self._rest.split(None, 1), "", ""][:2]
        return word

    def take_path(self) -> str:
        self.has_more()
        words = self._rest.split()
        if len(words) < 2 or all(word.isdecimal() for word in words[1:4]):
            return self.take()
        path, self._rest = self._rest, ""
        return path


def read_window_file(source: str, root: str) -> WindowFile:
    words, images = _Words(source), FileList(source, root)
    windows, overlaps, channels = array("i"), array("f"), 0
    require(words.has_more(), f"{source}: names no images")
    expected = ""
    try:
        while words.has_more():
            expected = '"# index" and then the path of an image'
            if words.take() != "#" or not words.take().isdecimal() or not words.has_more():
                raise ValueError
            images.append(words.take_path(), words.line_number)
            expected = "channels, height, width and a number of windows"
            channels, _, _, count = (int(words.take()) for _ in range(4))
            expected = "a window: class, overlap, x1, y1, x2, y2"
            for _ in range(count):
                label, overlap = int(words.take()), float(words.take())
                corners = [int(words.take()) for _ in range(4)]
                windows.extend([words.line_number, len(images) - 1, label, *corners])
                overlaps.append(overlap)
    except (ValueError, OverflowError):
        raise UserError(f"{source}:{words.line_number}: expected {expected}") from None
    return WindowFile(images, channels, np.asarray(windows).reshape(-1, 7), np.asarray(overlaps))
