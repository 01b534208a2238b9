"""Lists of clips, and their frames: from numbered images or from a video file."""

import os
import re
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from mpicaffe.data.images import opencv
from mpicaffe.data.lists import FileList, numbered_lines
from mpicaffe.data.video_source import open_video
from mpicaffe.errors import UserError, require

_WHOLE = re.compile(r"[+-]?\d{1,9}(\.0*)?", re.ASCII)


class ClipList(FileList):
    """Lines of a path, a number of a frame or of frames, and a label."""

    def __init__(self, source: str, root: str, number: str, classes: int = 0) -> None:
        """`number` says what the middle column is; "" if there is none. With `classes`, a clip
        may have several labels below that, joined by commas.
        """
        super().__init__(source, root)
        self.numbers = array("i")
        self._labels, self._label_starts = array("i"), array("Q", [0])
        columns = 2 if number else 1
        for line_number, line in numbered_lines(source):
            name, *words = line.rsplit(None, columns)
            if line[0] == "#" and not os.path.exists(root + name):
                continue
            is_whole = len(words) == columns
            if is_whole and classes:
                words[-1:] = words[-1].split(",")
            if not (is_whole and all(map(_WHOLE.fullmatch, words))):
                raise UserError(
                    f"{source}:{line_number}: expected a path{number and ', '}{number} and a "
                    f"label, with spaces between them, but the line ends in {line[-40:]!r}"
                )
            values = [int(float(word)) for word in words]
            self.numbers.append(values.pop(0) if number else 0)
            require(self.numbers[-1] >= 0, f"{source}:{line_number}: {number} is negative")
            require(
                not classes or 0 <= min(values) <= max(values) < classes,
                f"{source}:{line_number}: num_of_labels allows the labels 0 to {classes - 1}",
            )
            self.append(name, line_number)
            self._labels.extend(values)
            self._label_starts.append(len(self._labels))
        require(self, f"{source}: names no videos")

    def labels(self, index: int) -> list[int]:
        return self._labels[self._label_starts[index] : self._label_starts[index + 1]].tolist()


class Video:
    """A video file, whose frames count from 0."""

    def __init__(self, capture: Any) -> None:
        self._capture = capture
        self.length = int(capture.get(opencv().CAP_PROP_FRAME_COUNT))  # its container's estimate

    def read(self, first: int, count: int, step: int = 1) -> list[np.ndarray]:
        """Fewer frames than `count` if it ends early. Call it once."""
        capture, frames = self._capture, list[np.ndarray]()
        if first and not capture.set(opencv().CAP_PROP_POS_FRAMES, first):
            all(capture.grab() for _ in range(first))  # it cannot seek
        for offset in range((count - 1) * step + 1):
            if not capture.grab():
                break
            if offset % step == 0:
                if (frame := capture.retrieve()[1]) is None:
                    break
                frames.append(frame)
        return frames


@contextmanager
def opened_video(path: str) -> Iterator[Video]:
    capture = open_video(path)
    try:
        yield Video(capture)
    finally:
        capture.release()
