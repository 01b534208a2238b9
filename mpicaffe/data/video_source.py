"""The frames of a video file."""

import functools
import os
import threading
from typing import Any

from mpicaffe.data.images import opencv
from mpicaffe.data.source import Record, Source
from mpicaffe.errors import UserError, require


def open_video(path: str, absolute_path: str = "") -> Any:
    """A cv2.VideoCapture. It is given an absolute path, which it cannot take for a URL."""
    absolute_path = absolute_path or os.path.abspath(path)
    require(os.path.isfile(absolute_path), f"{path}: there is no such video file")
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # quiet
    cv2 = opencv()
    capture = cv2.VideoCapture(absolute_path, cv2.CAP_FFMPEG)
    require(capture.isOpened(), f"{path}: is not a readable video")
    return capture


class VideoSource(Source):
    """Frames are counted and reached by decoding, because containers only estimate both."""

    def __init__(self, path: str, skip_frames: int) -> None:
        self._path = path
        self._absolute_path = os.path.abspath(path)
        self._stride = skip_frames + 1
        self._lock = threading.Lock()
        self._capture = self._open()
        self._decoded = 0

    def __len__(self) -> int:
        return self._length

    def read(self, index: int) -> Record:
        wanted = (index + 1) * self._stride
        with self._lock:
            if wanted <= self._decoded:
                self._capture, self._decoded = self._open(), 0
            while self._decoded < wanted and self._capture.grab():
                self._decoded += 1
            frame = self._capture.retrieve()[1] if self._decoded == wanted else None
            if frame is None:
                raise UserError(f"{self.describe(index)}: is missing or cannot be decoded")
        return Record(frame.transpose(2, 0, 1), 0)

    def describe(self, index: int) -> str:
        return f"{self._path}: frame {(index + 1) * self._stride}"

    @functools.cached_property
    def _length(self) -> int:
        return sum(1 for _ in iter(self._open().grab, False)) // self._stride

    def _open(self) -> Any:
        return open_video(self._path, self._absolute_path)
