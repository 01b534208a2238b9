"""Reading whole files with clear errors, and replacing files atomically."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mpicaffe.errors import UserError


def describe_os_error(error: OSError) -> str:
    # h5py buries the system's reason in a long message, but keeps its number.
    return os.strerror(error.errno) if error.errno else str(error)


def read_bytes(path: str, limit: int = -1) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(limit)
    except OSError as error:
        raise UserError(f"{path}: cannot be read: {describe_os_error(error)}") from None


@contextmanager
def replacing(path: str) -> Iterator[str]:
    """Yield a temporary name, whose content takes the place of `path` once it is on disk."""
    target = Path(path)
    partial = target.with_name(f".{target.name}.{os.getpid()}.partial")
    try:
        yield str(partial)
        _flush(partial)
        os.replace(partial, target)
    except OSError as error:
        raise UserError(f"{path}: cannot be written: {describe_os_error(error)}") from None
    finally:
        with suppress(OSError):
            partial.unlink()
    with suppress(OSError):  # some network file systems cannot flush a folder
        _flush(target.parent)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
