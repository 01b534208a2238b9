"""LMDB and LevelDB databases, read-only and in key order."""

import functools
import itertools
import os
import threading
import weakref
from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from mpicaffe.data.leveldb_view import LevelDbView
from mpicaffe.data.lmdb_pages import LmdbPages, PageError
from mpicaffe.errors import UserError, import_extra, located, require
from mpicaffe.formats.files import describe_os_error

_INDEX_STEP = 4096
# LMDB lets a process open a database only once, so training and test nets share it.
_open: "weakref.WeakValueDictionary[tuple[int, ...], Database]" = weakref.WeakValueDictionary()


def is_database(path: str) -> bool:
    return _kind(path) is not None


def open_database(path: str) -> "Database":
    """The database in a folder, of whichever kind it is."""
    with located(path):
        require(os.path.exists(path), "there is no such database")
        kind = _kind(path)
        if kind is None:
            raise UserError("is not a database: it is no folder with a data.mdb or a CURRENT file")
        file = os.stat(os.path.join(path, kind.marker))
        # Nothing holds a LevelDB's CURRENT open, so a new one may get the same inode.
        identity = (file.st_dev, file.st_ino, file.st_mtime_ns if kind is LevelDb else 0)
        database = _open.get(identity)
        if database is None:
            database = _open[identity] = kind(path)
        return database


def _kind(path: str) -> "type[Database] | None":
    for kind in (Lmdb, LevelDb):
        if os.path.isfile(os.path.join(path, kind.marker)):
            return kind
    return None


def _reason(error: Exception) -> str:
    message = error.args[0] if error.args else ""
    return os.fsdecode(message) if isinstance(message, bytes) else str(error)  # plyvel gives bytes


class Database(ABC):
    """Any thread may read."""

    backend: str  # as in data_param
    marker: str  # the file that this kind is known by
    _faults: tuple[type[Exception], ...]  # what the library raises for a damaged file
    _get: Callable[[bytes], Any]  # a key's value, or None

    def __init__(self, path: str) -> None:
        self.path = path
        self._lock = threading.Lock()
        # Keys are indexed only as far as reading has got, so a large database opens at once.
        self._unindexed: Iterator[bytes] | None = None
        self._keys = bytearray()
        self._key_starts = array("Q", [0])

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def _scan(self, *, values: bool) -> Iterator[Any]:
        """The keys, or pairs of key and value."""

    @abstractmethod
    def _last(self) -> tuple[bytes, bytes]: ...

    def last_item(self) -> tuple[bytes, bytes]:
        """The last key and value, found without indexing the keys before it."""
        with self._lock, self._reading():
            return self._last()

    def items(self) -> Iterator[tuple[bytes, bytes]]:
        """Every key and value in turn, with no index."""
        with self._reading():
            yield from self._scan(values=True)

    def item(self, index: int) -> tuple[bytes, bytes]:
        (key,), (value,) = self.items_at([index])
        return key, value

    def items_at(self, indices: Sequence[int]) -> tuple[list[bytes], list[bytes]]:
        """The keys, and the values."""
        packed, starts, last = self._keys, self._key_starts, max(indices)
        with self._lock:
            try:
                if last + 1 >= len(starts):
                    self._index_through(last)
                keys = [bytes(packed[starts[index] : starts[index + 1]]) for index in indices]
                values = list(map(self._get, keys))
            except self._faults as error:
                raise UserError(
                    f"{self.path}: is damaged near record {last}: {_reason(error)}"
                ) from None
        if None in values:
            raise UserError(f"{self.path}: is damaged near record {last}: keys are out of order")
        return keys, values

    def describe(self, key: bytes) -> str:
        return f"{self.path}: record {key.decode(errors='backslashreplace')!r}"

    def _index_through(self, index: int) -> None:
        self._unindexed = self._unindexed or self._scan(values=False)
        for key in self._unindexed:
            self._keys += key
            self._key_starts.append(len(self._keys))
            # Twice as far as needed at first, since a LevelDB reads the values on its way.
            if len(self._key_starts) > index + 1 + min(index, _INDEX_STEP):
                return
        found = len(self._key_starts) - 1
        require(index < found, f"{self.path}: is damaged: it ends after {found} records")

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except self._faults as error:
            raise UserError(f"{self.path}: is damaged: {_reason(error)}") from None


class Lmdb(Database):
    backend = "LMDB"
    marker = "data.mdb"

    def __init__(self, path: str) -> None:
        import lmdb

        super().__init__(path)
        self._faults = (lmdb.Error, PageError)
        size = os.path.getsize(file := os.path.join(path, self.marker))
        require(size, "is cut short: data.mdb has 0 bytes")
        try:
            # Without locks, read-only folders, Lustre and any number of readers all work.
            self._environment = lmdb.open(path, readonly=True, lock=False, create=False)
            self._transaction = self._environment.begin()
        except lmdb.PageNotFoundError:
            raise UserError(f"is cut short: data.mdb has only {size} bytes") from None
        except lmdb.Error as error:
            raise UserError(f"cannot be opened: {str(error).removeprefix(path + ': ')}") from None
        self._get = self._transaction.get
        counts = self._environment.stat()
        self._length: int = counts["entries"]
        require(self._length, "is empty")
        self._pages = LmdbPages(file, counts["psize"])
        needed = (self._environment.info()["last_pgno"] + 1) * counts["psize"]
        if size < needed:  # a sound file may be: pages that were freed at once are never written
            try:
                self._pages.check_all()
            except PageError:
                raise UserError(f"is cut short: data.mdb has {size} of {needed} bytes") from None
        require(self._length < size, f"is damaged: it claims to hold {self._length} records")

    def __len__(self) -> int:
        return self._length

    def _scan(self, *, values: bool) -> Iterator[Any]:
        records = self._transaction.cursor().iternext(values=values)
        leaves = (itertools.islice(records, size) for size in self._pages.leaf_sizes())
        return itertools.chain.from_iterable(leaves)

    def _last(self) -> tuple[bytes, bytes]:
        cursor = self._transaction.cursor()
        cursor.last()
        return cursor.item()


class LevelDb(Database):
    backend = "LEVELDB"
    marker = "CURRENT"

    def __init__(self, path: str) -> None:
        super().__init__(path)
        plyvel = import_extra("plyvel", "leveldb", "a LevelDB")
        self._faults = (plyvel.Error,)
        try:
            self._view = view = LevelDbView()
            weakref.finalize(self, view.discard)
            view.open(plyvel, path)
            require(next(view.scan(values=False), None) is not None, "is empty")
        except plyvel.Error as error:
            reason = _reason(error).replace(view.folder, path)
            raise UserError(f"cannot be opened: {reason}") from None
        except OSError as error:
            raise UserError(f"cannot be opened: {describe_os_error(error)}") from None
        self._get = view.get

    def __len__(self) -> int:
        return self._length

    @functools.cached_property
    def _length(self) -> int:
        with self._reading():  # LevelDB keeps no count
            return sum(1 for _ in self._scan(values=False))

    def _scan(self, *, values: bool) -> Iterator[Any]:
        return self._view.scan(values=values)

    def _last(self) -> tuple[bytes, bytes]:
        return self._view.last()
