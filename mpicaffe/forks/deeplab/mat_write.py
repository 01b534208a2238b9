"""MatWrite: a MATLAB file for each batch and bottom, as DeepLab's CRF reads them."""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from mpicaffe.data.lists import numbered_lines
from mpicaffe.errors import require
from mpicaffe.formats.files import replacing
from mpicaffe.layers.base import MANY, Blobs, Layer, Saves

# Level 5 of the format: its header, the types of its elements, and the class of single precision.
_HEADER = b"MATLAB 5.0 MAT-file".ljust(116) + bytes(8) + b"\0\1IM"
_INT8, _INT32, _UINT32, _SINGLE, _MATRIX = 1, 5, 6, 7, 14
_SINGLE_CLASS = 7
_MAX_VALUES = 2**29 - 64


def _element(kind: int, content: bytes) -> bytes:
    return struct.pack("<II", kind, len(content)) + content + bytes(-len(content) % 8)


def write_mat(path: str, array: np.ndarray) -> None:
    """As the variable `data`, with at least four axes, in reverse order."""
    require(array.size <= _MAX_VALUES, f"{path}: a MAT file holds less than 2 GiB")
    sizes = (*array.shape, *[1] * (4 - array.ndim))[::-1]
    parts = (
        _element(_UINT32, struct.pack("<II", _SINGLE_CLASS, 0)),
        _element(_INT32, np.array(sizes, "<i4").tobytes()),
        _element(_INT8, b"data"),
        _element(_SINGLE, array.astype("<f4").tobytes()),
    )
    with replacing(path) as partial, open(partial, "wb") as file:
        file.write(_HEADER + _element(_MATRIX, b"".join(parts)))


class MatWrite(Layer):
    """A file is named by its batch's place in the job, so each rank writes its own."""

    bottoms = (1, MANY)
    tops = (0, 0)
    reads = ("mat_write_param",)
    saves = Saves()
    param: Any

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        options = self.param.mat_write_param
        require(options.HasField("prefix"), "mat_write_param.prefix is missing")
        require(options.period > 0 <= options.strip, "period must be above 0, and strip at least 0")
        self._names = []
        for number, line in numbered_lines(options.source) if options.source else ():
            word = line.split()[0]
            require(len(word) > options.strip, f"{options.source}:{number}: strip leaves no name")
            self._names.append(word[: len(word) - options.strip])

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        options, cursor = self.param.mat_write_param, self.batch_cursor
        number = cursor.rounds * cursor.round_size + cursor.slot
        if number % options.period:
            return
        require(
            number < len(self._names) or not options.source,
            f"{options.source}: has {len(self._names)} names, but this is batch {number + 1}",
        )
        name = self._names[number] if options.source else f"iter_{number}"
        for index, blob in enumerate(bottom):
            array = self.engine.to_host(blob.values.read()).reshape(blob.shape)
            write_mat(f"{options.prefix}{name}_blob_{index}.mat", array)

    def allows_forced_backward(self, bottom_index: int) -> bool:
        return False

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        pass
