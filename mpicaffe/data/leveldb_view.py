"""Reading a LevelDB without taking its lock.

LevelDB locks its folder and writes to it, even to read. So each process opens a folder of its own,
with links to the user's files.
"""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing
from typing import Any


class LevelDbView:
    def __init__(self) -> None:
        self.folder = tempfile.mkdtemp(prefix="mpicaffe-leveldb-")
        self._owner = os.getpid()
        self._handle: Any = None
        self._cursors: list[Any] = []

    def open(self, plyvel: Any, path: str) -> None:
        _link_files(os.path.abspath(path), self.folder)
        self._handle = plyvel.DB(self.folder, paranoid_checks=True, max_open_files=100)

    def get(self, key: bytes) -> bytes | None:
        return self._handle.get(key, verify_checksums=True)

    def scan(self, *, values: bool) -> Iterator[Any]:
        # Unlike this one, plyvel's ordinary iterator takes a damaged last block for the end.
        cursor = self._handle.raw_iterator(verify_checksums=True, fill_cache=False)
        # Left to the garbage collector, a cursor may outlive its database, which crashes.
        self._cursors.append(cursor)
        try:
            cursor.seek_to_first()
            while cursor.valid():
                yield cursor.item() if values else cursor.key()
                cursor.next()
        finally:
            cursor.close()
            self._cursors.remove(cursor)

    def last(self) -> tuple[bytes, bytes]:
        with closing(self._handle.raw_iterator(verify_checksums=True)) as cursor:
            cursor.seek_to_last()
            return cursor.item()

    def discard(self) -> None:
        if os.getpid() != self._owner:  # a forked child
            return
        for cursor in self._cursors:
            cursor.close()
        if self._handle is not None:
            self._handle.close()
        shutil.rmtree(self.folder, ignore_errors=True)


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
