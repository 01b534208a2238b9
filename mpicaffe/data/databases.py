"""LMDB and LevelDB databases, read-only and in key order."""

import functools
import os
import shutil
import tempfile
import threading
import weakref
from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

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
                raise UserError(f"{self.path}: is damaged near record {last}: {error}") from None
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
            raise UserError(f"{self.path}: is damaged: {error}") from None


class Lmdb(Database):
    backend = "LMDB"
    marker = "data.mdb"

    def __init__(self, path: str) -> None:
        import lmdb

        super().__init__(path)
        self._faults = (lmdb.Error,)
        size = os.path.getsize(os.path.join(path, self.marker))
        require(size, "is cut short: data.mdb has 0 bytes")
        try:
            # Without locks, read-only folders, Lustre and any number of readers all work.
            self._environment = lmdb.open(path, readonly=True, lock=False, create=False)
            self._get = self._environment.begin().get
        except lmdb.Error as error:
            raise UserError(f"cannot be opened: {str(error).removeprefix(path + ': ')}") from None
        # Reading past the end of a mapped file would kill the process.
        counts = self._environment.stat()
        needed = (self._environment.info()["last_pgno"] + 1) * counts["psize"]
        require(size >= needed, f"is cut short: data.mdb has {size} of {needed} bytes")
        self._length: int = counts["entries"]
        require(self._length, "is empty")
        require(self._length < size, f"is damaged: it claims to hold {self._length} records")

    def __len__(self) -> int:
        return self._length

    def _scan(self, *, values: bool) -> Iterator[Any]:
        return self._environment.begin().cursor().iternext(values=values)


class LevelDb(Database):
    """LevelDB locks its folder and writes to it, even to read. So each process opens a folder
    of its own, with links to the files.
    """

    backend = "LEVELDB"
    marker = "CURRENT"

    def __init__(self, path: str) -> None:
        super().__init__(path)
        plyvel = import_extra("plyvel", "leveldb", "a LevelDB")
        self._faults = (plyvel.Error,)
        handles: list[Any] = []
        try:
            view = tempfile.mkdtemp(prefix="mpicaffe-leveldb-")
            weakref.finalize(self, _discard_view, view, handles, os.getpid())
            _link_files(os.path.abspath(path), view)
            handles.append(plyvel.DB(view, paranoid_checks=True, max_open_files=100))
            self._handle = handles[0]
            self._get = functools.partial(self._handle.get, verify_checksums=True)
            require(next(self._scan(values=False), None) is not None, "is empty")
        except plyvel.Error as error:
            reason = os.fsdecode(error.args[0]).replace(view, path)
            raise UserError(f"cannot be opened: {reason}") from None
        except OSError as error:
            raise UserError(f"cannot be opened: {describe_os_error(error)}") from None

    def __len__(self) -> int:
        return self._length

    @functools.cached_property
    def _length(self) -> int:
        with self._reading():  # LevelDB keeps no count
            return sum(1 for _ in self._scan(values=False))

    def _scan(self, *, values: bool) -> Iterator[Any]:
        # Unlike this one, plyvel's ordinary iterator takes a damaged last block for the end.
        cursor = self._handle.raw_iterator(verify_checksums=True, fill_cache=False)
        cursor.seek_to_first()
        while cursor.valid():
            yield cursor.item() if values else cursor.key()
            cursor.next()


def _link_files(folder: str, view: str) -> None:
    shutil.copyfile(os.path.join(folder, "CURRENT"), os.path.join(view, "CURRENT"))
    logs, highest = [], 0
    for name in os.listdir(folder):
        number, _, suffix = name.partition(".")
        if name.startswith("MANIFEST-"):
            shutil.copyfile(os.path.join(folder, name), os.path.join(view, name))
            number = name.removeprefix("MANIFEST-")
        elif suffix in ("ldb", "sst"):
            os.symlink(os.path.join(folder, name), os.path.join(view, name))
        elif suffix == "log" and number.isdecimal():
            logs.append((int(number), name))
        highest = max(highest, int(number) if number.isdecimal() else 0)
    # LevelDB numbers its new files on from the last log that it has replayed. With an empty log
    # above all the links, replayed first, it never writes through a link into the user's folder.
    open(os.path.join(view, f"{highest + 1:06}.log"), "x").close()
    for new_number, (_, name) in enumerate(sorted(logs), highest + 2):
        os.symlink(os.path.join(folder, name), os.path.join(view, f"{new_number:06}.log"))


def _discard_view(view: str, handles: list[Any], owner: int) -> None:
    if os.getpid() == owner:  # not in a forked child
        for handle in handles:
            handle.close()
        shutil.rmtree(view, ignore_errors=True)
