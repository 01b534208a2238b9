"""The folder of a snapshot prefix, and the lock that keeps two jobs from sharing the prefix."""

import errno
import fcntl
import os
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mpicaffe.errors import UserError
from mpicaffe.formats import snapshot_files
from mpicaffe.formats.files import describe_os_error
from mpicaffe.log import log
from mpicaffe.solvers.snapshots.runs import complete_interrupted

# Seconds for a lock to lapse: a killed job's ranks take a moment to follow their launcher, and a
# file server gives a lost host some 90 s to come back.
_PATIENCE_ON_THIS_HOST, _PATIENCE_ELSEWHERE = 5, 120


def check_writable(prefix: str) -> None:
    """Leaves nothing behind."""
    folder = Path(os.path.dirname(prefix))
    with _explaining(prefix):
        existing = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
        with tempfile.TemporaryFile(dir=existing, buffering=0) as file:
            file.write(b"\0")


def create_folder(prefix: str) -> str:
    folder = os.path.dirname(prefix) or "."
    with _explaining(prefix):
        os.makedirs(folder, exist_ok=True)
    return folder


@contextmanager
def claiming(prefix: str) -> Iterator[None]:
    """Keep other jobs off the prefix. The system drops the lock when the process ends."""
    check_writable(prefix)
    path = os.path.join(create_folder(prefix), f".{os.path.basename(prefix)}.lock")
    with _explaining(prefix):
        lock, owner = _lock(path, prefix), os.getpid()
    try:
        with suppress(OSError):
            os.ftruncate(lock, 0)
            os.pwrite(lock, f"process {os.getpid()} on host {socket.gethostname()}".encode(), 0)
        complete_interrupted(prefix)
        yield
    finally:
        with suppress(OSError):
            if os.getpid() == owner and _is_at(lock, path):  # a forked child may exit this way
                os.remove(path)
        os.close(lock)


def remove_partial(prefix: str) -> None:
    """Within `claiming`, once the job is sure to start."""
    for partials in snapshot_files.find_partial(prefix):
        for partial in partials.values():
            log.warning("Removing %s, a half-written snapshot of an earlier run", partial)
            with suppress(OSError):
                os.remove(partial)


def _lock(path: str, prefix: str) -> int:
    began = time.monotonic()
    while True:
        lock = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        try:
            # Unlike flock's, this lock is not inherited by children, which might outlive the job.
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EAGAIN):
                log.warning(
                    "%s cannot be locked (%s), so a second job on this prefix would go unnoticed",
                    *(path, describe_os_error(error)),
                )
                return lock
        else:
            if _is_at(lock, path):  # or its last holder has just removed it
                return lock
        holder = os.pread(lock, 200, 0).decode(errors="replace")
        os.close(lock)
        is_near = not holder or holder.endswith(f" host {socket.gethostname()}")
        patience = _PATIENCE_ON_THIS_HOST if is_near else _PATIENCE_ELSEWHERE
        if time.monotonic() - began > patience:
            raise UserError(
                f"another job is writing snapshots under the prefix {prefix} ({holder}); end it, "
                f"or give this one its own snapshot_prefix. If its host is down, remove {path}"
            )
        if holder:
            log.warning("%s is held by %s; waiting up to %d s", path, holder, patience)
        time.sleep(0.1)


def _is_at(descriptor: int, path: str) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except FileNotFoundError:
        return False


@contextmanager
def _explaining(prefix: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        folder = os.path.dirname(prefix) or "."
        raise UserError(
            f"snapshots cannot be written to {folder}: {describe_os_error(error)}"
        ) from None
