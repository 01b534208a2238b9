"""Files and folders that appear whole or not at all, and never silently replace another."""

import functools
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from mpicaffe.errors import UserError, require
from mpicaffe.formats.files import describe_os_error, replacing
from mpicaffe.log import log
from mpicaffe.tools.interrupts import interruptible, raise_if_interrupted


def printable(name: str) -> str:
    """A name from a user's file, with control characters and stray bytes escaped."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in name)


def print_lines(lines: Iterable[str]) -> bool:
    """To standard output, for as long as someone reads it. False if nobody does."""
    encoding = sys.stdout.encoding
    for line in lines:
        text = line.encode(encoding, "backslashreplace").decode(encoding)
        if not _prints(functools.partial(print, text)):
            return False
    return True


def print_bytes(content: bytes) -> None:
    _prints(functools.partial(sys.stdout.buffer.write, content))


def _prints(write: Callable[[], object]) -> bool:
    """False if nobody reads it."""
    try:
        write()
        sys.stdout.flush()
    except OSError as error:
        with open(os.devnull, "wb") as nowhere:  # or Python would try again as it exits
            os.dup2(nowhere.fileno(), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return False
        raise UserError(f"the output cannot be written: {describe_os_error(error)}") from None
    return True


def check_free(path: str, *, overwrite: bool) -> None:
    require(overwrite or not os.path.lexists(path), f"{path}: exists; --overwrite replaces it")


@contextmanager
def new_file(path: str, *, overwrite: bool) -> Iterator[str]:
    """Yield the name to write to."""
    check_free(path, overwrite=overwrite)
    require(
        os.path.isfile(path) or not os.path.exists(path), f"{path}: exists, and is not a plain file"
    )
    existed = os.path.lexists(path)
    with interruptible(), replacing(path) as partial:
        Path(partial).parent.mkdir(parents=True, exist_ok=True)
        Path(partial).touch()  # fails before the work, not after it
        yield partial
        raise_if_interrupted()
    log.info("%s %s", "Replaced" if existed else "Wrote", path)


@contextmanager
def new_folder(path: str) -> Iterator[str]:
    """Yield an empty folder, which in the end takes the place of whatever is at `path`."""
    target = Path(os.path.realpath(path))
    partial, old = (
        target.with_name(f".{target.name}.{os.getpid()}.{kind}") for kind in ("partial", "old")
    )
    for leftover in target.parent.glob(".*.partial"):
        if leftover.name.rsplit(".", 2)[0] == f".{target.name}":
            log.warning("%s is from a run that was killed, or is still going", leftover)
    with interruptible():
        try:
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir(parents=True)
            yield str(partial)
            raise_if_interrupted()
            if target.exists():
                log.info("Replacing %s", path)
                target.rename(old)
            partial.rename(target)
        except OSError as error:
            raise UserError(f"{path}: cannot be written: {describe_os_error(error)}") from None
        finally:
            if old.exists() and not target.exists():
                old.rename(target)
            for folder in (partial, old):
                shutil.rmtree(folder, ignore_errors=True)
