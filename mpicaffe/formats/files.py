"""Reading whole files with clear errors, and replacing files atomically."""

import codecs
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mpicaffe.errors import UserError
from mpicaffe.log import log


def describe_os_error(error: OSError) -> str:
    # h5py buries the system's reason in a long message, but keeps its number.
    return os.strerror(error.errno) if error.errno else str(error)


def read_bytes(path: str, limit: int = -1) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(limit)
    except OSError as error:
        raise UserError(f"{path}: cannot be read: {describe_os_error(error)}") from None


def read_text(path: str, limit: int = -1) -> str:
    """UTF-8 or UTF-16, with lines ending in LF. Other bytes become surrogates, as in file names."""
    content = read_bytes(path, limit + (limit >= 0))
    if 0 <= limit < len(content):
        raise UserError(f"{path}: is larger than the limit of {limit >> 20} MiB")
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = content.decode("utf-16", errors="replace")
    else:
        text = content.decode("utf-8-sig", errors="surrogateescape")
    return re.sub(r"\r\n?", "\n", text)


def resolve(path: str, named_in: str) -> str:
    """`path`, unless it exists only beside the file that names it."""
    beside = os.path.join(os.path.dirname(named_in), path)
    if not path or os.path.exists(path) or not os.path.exists(beside):
        return path
    log.warning("%s is not under the working directory; using %s", path, beside)
    return beside


@contextmanager
def replacing(path: str) -> Iterator[str]:
    """Yield a temporary name, whose content takes the place of `path` once it is on disk."""
    with partial_file(path) as partial, writing(path):
        yield partial
        flush(partial)
        os.replace(partial, path)
    flush_folder(path)


@contextmanager
def partial_file(path: str) -> Iterator[str]:
    """Yield a temporary name beside `path`, and in the end remove what still has that name."""
    partial = Path(path).with_name(f".{Path(path).name}.{os.getpid()}.partial")
    try:
        yield str(partial)
    finally:
        with suppress(OSError):
            partial.unlink()


@contextmanager
def writing(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"{path}: cannot be written: {describe_os_error(error)}") from None


def flush(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def flush_folder(path: str) -> None:
    """Make the file's name last."""
    with suppress(OSError):  # some network file systems cannot flush a folder
        flush(os.path.dirname(path) or ".")
