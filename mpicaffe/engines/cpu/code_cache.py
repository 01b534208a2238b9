"""Numba's cache on disk, made safe and quick for many ranks that start at once."""

import fcntl
import functools
import os
import tempfile
import time
import types
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numba

from mpicaffe.log import log

_PATIENCE = 60  # seconds
_LOCKS = 16  # so that jobs seldom wait for a kernel that they do not need
_unwritable: set[Path] = set()  # folders that are full, say


@functools.cache
def source_version(folder: Path) -> int:
    """Numba watches only the file of the function that it caches, not the code inlined into it."""
    return zlib.crc32(b"".join(map(Path.read_bytes, sorted(folder.glob("*.py")))))


_VERSION = source_version(Path(__file__).parent)


def compile_cached(
    function: Callable[..., Any], name: str, compiler: Callable[..., Any], **names: Any
) -> Any:
    """Compile a copy of `function`, with `names` added to its globals, by `compiler(cache=...)`.

    `name` must be different for every signature: jobs that add different signatures to one
    numba cache at the same moment can leave its index pointing at each other's code.
    """
    copy = types.FunctionType(function.__code__, function.__globals__ | names)
    copy.__qualname__ = f"{name}_{_VERSION:x}"
    try:
        folder = Path(numba.njit(cache=True)(copy).stats.cache_path)
    except RuntimeError:  # no folder to write a cache in
        return compiler(cache=False)(copy)

    entry = _Entry(folder, copy.__qualname__)
    if folder not in _unwritable or entry.is_whole():
        try:
            with _one_compiler(name, entry.is_whole), entry.in_use():
                return compiler(cache=True)(copy)
        except OSError as error:
            _unwritable.add(folder)
            log.warning("Each job compiles kernels again, as %s is unusable: %s", folder, error)
    return compiler(cache=False)(copy)


class _Entry:
    """One function's files, and their checksum. Numba would run damaged machine code unchecked."""

    def __init__(self, folder: Path, name: str) -> None:
        self._folder, self._name, self._seal = folder, name, folder / f"{name}.crc"

    def is_whole(self) -> bool:
        try:
            return self._seal.read_bytes() == self._checksum()
        except OSError:
            return False

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Numba finds whole files or none, and may add to them."""
        if not self.is_whole():
            for path in self._files():
                path.unlink(missing_ok=True)
        yield
        if not self.is_whole():
            with suppress(OSError):  # the next job compiles again
                self._seal.write_bytes(self._checksum())

    def _files(self) -> list[Path]:
        return sorted(self._folder.glob(f"*.{self._name}-*.nb[ci]"))

    def _checksum(self) -> bytes:
        return b"%08x" % zlib.crc32(b"".join(map(Path.read_bytes, self._files())))


@contextmanager
def _one_compiler(name: str, is_cached: Callable[[], bool]) -> Iterator[None]:
    """Let one of a host's ranks compile, while the others wait for its result."""
    number = zlib.crc32(name.encode()) % _LOCKS
    with ExitStack() as stack:
        with suppress(OSError):  # without the lock, every rank compiles
            path = os.path.join(tempfile.gettempdir(), f"mpicaffe-{os.getuid()}-{number}.lock")
            lock = os.open(path, os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW, 0o600)
            stack.callback(os.close, lock)
            deadline = time.monotonic() + _PATIENCE
            while not is_cached() and time.monotonic() < deadline:
                with suppress(BlockingIOError):
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                time.sleep(0.05)
        yield
