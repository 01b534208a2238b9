"""Writing an LMDB or a LevelDB that Caffe can read."""

import errno
import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import closing, contextmanager

import lmdb

from mpicaffe.data.databases import is_database
from mpicaffe.errors import import_extra, require
from mpicaffe.log import log
from mpicaffe.tools.output import check_free, new_folder

_BATCH_BYTES = 4 << 20
_RECORD_OVERHEAD = 200  # bytes of Python objects for each buffered record
_LONGEST_KEY = 511  # LMDB's limit
_NEARLY_FULL = 1 << 20

Records = list[tuple[bytes, bytes]]


def key_format(digits: int, count: int) -> bytes:
    """Caffe's zero-padded number, widened if `count` keys would not sort by it."""
    return b"%%0%dd" % max(digits, len(str(count - 1)))


def check_database_path(path: str, *, overwrite: bool) -> None:
    require(path, "the database needs a name")
    # A whole database is renamed into place, which fails only at the end for a mount point.
    require(not os.path.ismount(path), f"{path}: is a mount point; name a folder inside it")
    if is_database(path):
        check_free(path, overwrite=overwrite)
    elif os.path.exists(path):
        require(
            os.path.isdir(path) and os.access(path, os.R_OK) and not os.listdir(path),
            f"{path}: exists and is not a database, so it is not replaced",
        )


@contextmanager
def new_database(path: str, backend: str, *, overwrite: bool) -> Iterator["Writer"]:
    """The database gets its name only once the body has finished."""
    check_database_path(path, overwrite=overwrite)
    with new_folder(path) as folder:
        with closing(BACKENDS[backend](folder)) as writer:
            yield writer
            writer.flush(last=True)
        check_database_path(path, overwrite=overwrite)  # another job may have been quicker
    log.info("Wrote %d records to %s", writer.count, path)


class Writer(ABC):
    """Takes keys in rising order. Failures are OSErrors."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.count = 0
        self._buffered: Records = []
        self._buffered_bytes = 0

    def put(self, key: bytes, value: bytes) -> None:
        if self._buffered_bytes >= _BATCH_BYTES:
            self.flush()
        self._buffered.append((key[:_LONGEST_KEY], value))
        self._buffered_bytes += len(value) + _RECORD_OVERHEAD
        self.count += 1

    def flush(self, *, last: bool = False) -> None:
        self._write(self._buffered, last)
        self._buffered, self._buffered_bytes = [], 0

    @abstractmethod
    def _write(self, records: Records, sync: bool) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    @contextmanager
    def _failures(self, kind: type[Exception]) -> Iterator[None]:
        try:
            yield
        except kind as error:
            # LMDB takes the short write to a full disk for an I/O error.
            if shutil.disk_usage(self.folder).free < _NEARLY_FULL:
                raise OSError(errno.ENOSPC, "") from None
            text = os.fsdecode(error.args[0]) if error.args else ""
            raise OSError(text.rpartition(": ")[2]) from None


class _LmdbWriter(Writer):
    def __init__(self, folder: str) -> None:
        super().__init__(folder)
        with self._failures(lmdb.Error):
            # Caffe cannot read the newer of LMDB's two formats.
            self._environment = lmdb.open(
                folder, map_size=4 * _BATCH_BYTES, lib_version=0, lock=False, sync=False
            )

    def _write(self, records: Records, sync: bool) -> None:
        environment = self._environment
        with self._failures(lmdb.Error):
            while True:
                try:
                    with environment.begin(write=True) as transaction:
                        _, added = transaction.cursor().putmulti(records, append=True)
                    break
                except lmdb.MapFullError:
                    environment.set_mapsize(2 * environment.info()["map_size"])
            assert added == len(records), "the keys are out of order"
            if sync:
                environment.sync(True)

    def close(self) -> None:
        self._environment.close()


class _LevelDbWriter(Writer):
    def __init__(self, folder: str) -> None:
        super().__init__(folder)
        plyvel = import_extra("plyvel", "leveldb", "a LevelDB")
        self._error = plyvel.Error
        with self._failures(self._error):
            self._handle = plyvel.DB(folder, create_if_missing=True, block_size=1 << 16)

    def _write(self, records: Records, sync: bool) -> None:
        with self._failures(self._error), self._handle.write_batch(sync=sync) as batch:
            for key, value in records:
                batch.put(key, value)

    def close(self) -> None:
        self._handle.close()


BACKENDS: dict[str, type[Writer]] = {"lmdb": _LmdbWriter, "leveldb": _LevelDbWriter}
