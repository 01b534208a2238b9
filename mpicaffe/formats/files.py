"""Reading whole files with clear errors, and replacing files atomically."""

import io
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import webencodings

from mpicaffe.errors import UserError
from mpicaffe.log import log

_PIECE = 1 << 18  # bytes


def describe_os_error(error: OSError) -> str:
    # h5py buries the system's reason in a long message, but keeps its number.
    return os.strerror(error.errno) if error.errno else str(error)


def read_bytes(path: str, limit: int = -1) -> bytes:
    with reading(path), open(path, "rb") as file:
        return file.read(limit)


def read_text(path: str, limit: int = -1) -> str:
    return "".join(read_text_pieces(path, limit))


def read_text_pieces(path: str, limit: int = -1) -> Iterator[str]:
    """UTF-8, or UTF-16 if a byte order mark declares it. Lines come back ending in LF, and bytes
    that are not UTF-8 as surrogates, like those in file names.
    """
    decoder = webencodings.IncrementalDecoder("utf-8", "surrogateescape")
    lines, size = io.IncrementalNewlineDecoder(decoder, translate=True), 0
    try:
        with reading(path), open(path, "rb") as file:
            while content := file.read(_PIECE):
                if 0 <= limit < (size := size + len(content)):
                    raise UserError(f"{path}: is larger than the limit of {limit >> 20} MiB")
                yield lines.decode(content)
        yield lines.decode(b"", final=True)
    except UnicodeDecodeError as error:
        raise UserError(f"{path}: is damaged UTF-16 ({error.reason}); save it as UTF-8") from None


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
    # Every rank of a script may save the same file, and those of two hosts may have one pid.
    writer = f"{zlib.crc32(os.fsencode(os.uname().nodename))}{os.getpid()}"
    partial = Path(path).with_name(f".{Path(path).name}.{writer}.partial")
    try:
        yield str(partial)
    finally:
        with suppress(OSError):
            partial.unlink()


@contextmanager
def reading(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"{path}: cannot be read: {describe_os_error(error)}") from None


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
    """Sync the file's folder, so that a rename survives a crash."""
    with suppress(OSError):  # some network file systems cannot flush a folder
        flush(os.path.dirname(path) or ".")
