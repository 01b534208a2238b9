"""Datum records in an LMDB, in key order."""

import math
import os
import threading
import weakref
from array import array

import lmdb
import numpy as np
from google.protobuf.message import DecodeError

from mpicaffe.data.source import Record
from mpicaffe.errors import UserError, format_shape, located, require
from mpicaffe.formats import schema

_INDEX_STEP = 4096
# LMDB lets a process open a database only once, so training and test nets share a source.
_open_sources: "weakref.WeakValueDictionary[tuple[int, int], LmdbSource]" = (
    weakref.WeakValueDictionary()
)


def is_lmdb(path: str) -> bool:
    return os.path.isfile(os.path.join(path, "data.mdb"))


def open_lmdb(path: str) -> "LmdbSource":
    with located(path):
        require(os.path.exists(path), "there is no such database")
        require(is_lmdb(path), "is not an LMDB: it is no folder with a data.mdb")
        file = os.stat(os.path.join(path, "data.mdb"))
        source = _open_sources.get((file.st_dev, file.st_ino))
        if source is None:
            source = _open_sources[file.st_dev, file.st_ino] = LmdbSource(path, file.st_size)
        return source


class LmdbSource:
    def __init__(self, path: str, file_size: int) -> None:
        self._path = path
        try:
            # Without locks, read-only folders, Lustre and any number of readers all work.
            self._database = lmdb.open(path, readonly=True, lock=False, create=False)
        except lmdb.Error as error:
            raise UserError(f"cannot be opened: {str(error).removeprefix(path + ': ')}") from None
        # Reading past the end of a mapped file would kill the process.
        needed = (self._database.info()["last_pgno"] + 1) * self._database.stat()["psize"]
        require(file_size >= needed, f"is cut short: data.mdb has {file_size} of {needed} bytes")
        self._length: int = self._database.stat()["entries"]
        require(self._length, "is empty")
        self._lock = threading.Lock()
        self._transaction = self._database.begin(buffers=True)
        # Keys are indexed only as far as reading has got, so a large database opens at once.
        self._unindexed = self._transaction.cursor().iternext(values=False)
        self._keys = bytearray()
        self._key_starts = array("Q", [0])

    def __len__(self) -> int:
        return self._length

    def read(self, index: int) -> Record:
        try:
            with self._lock:
                content = bytes(self._transaction.get(self._key(index)))
        except (lmdb.Error, StopIteration, TypeError) as error:
            raise UserError(f"{self._path}: is damaged at record {index}: {error}") from None
        try:
            return _decode(content)
        except UserError as error:
            raise UserError(f"{self.describe(index)}: {error}") from None

    def describe(self, index: int) -> str:
        with self._lock:
            key = self._key(index).decode(errors="backslashreplace")
        return f"{self._path}: record {key!r}"

    def _key(self, index: int) -> bytes:
        indexed = len(self._key_starts) - 1
        if index >= indexed:
            for _ in range(min(index + _INDEX_STEP, self._length) - indexed):
                self._keys += next(self._unindexed)
                self._key_starts.append(len(self._keys))
        return bytes(self._keys[self._key_starts[index] : self._key_starts[index + 1]])


def _decode(content: bytes) -> Record:
    try:
        datum = schema.Datum.FromString(content)
    except DecodeError:
        raise UserError("is not a Datum") from None
    require(not datum.encoded, "holds an encoded image; only raw and float records are supported")
    data = datum.data
    pixels = np.frombuffer(data, np.uint8) if data else np.array(datum.float_data, np.float32)
    shape = (datum.channels, datum.height, datum.width)
    if min(shape) < 1 or pixels.size != math.prod(shape):
        raise UserError(f"has the shape {format_shape(shape)} but holds {pixels.size} values")
    return Record(pixels.reshape(shape), datum.label)
