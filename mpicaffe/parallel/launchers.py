"""What a launcher's environment variables say about this process.

A rank's children inherit those variables, and would take its place in the job. So the first
process to import mpicaffe marks the launch as its own, and whoever finds another's mark is no rank.
"""

import ctypes
import itertools
import os
import signal
import stat
import zlib
from contextlib import suppress
from typing import NamedTuple

# Rank and size, innermost launcher first: an mpirun's ranks inherit Slurm's variables.
_LAUNCHERS = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_ID", "MPI_LOCALNRANKS"),  # mpiexec -pmi-port, which counts only this host's ranks
    ("PMI_RANK", "PMI_SIZE"),
    ("PMIX_RANK", "SLURM_STEP_NUM_TASKS"),  # PMIx itself gives no size
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
_SET_BY_MPIRUN_ONLY = ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_SIZE", "PRTE_LAUNCHED")
# Prefixes of the variables that lead MPI to the launcher. Rank and size are not among them:
# users' layers read those to shard their data.
_CONNECTION = (
    *("PMI_FD", "PMI_PORT", "HYDI_CONTROL_FD"),
    *("PMIX_NAMESPACE", "PMIX_SERVER_", "PMIX_ID", "PMIX_DSTORE_", "PRTE_LAUNCHED"),
    *("OMPI_UNIVERSE_SIZE", "OMPI_APP_CTX_", "OMPI_MCA_ess", "OMPI_MCA_orte_", "OMPI_MCA_pmix"),
)
_MARK = "MPICAFFE_RANK_PROCESS"


class Place(NamedTuple):
    rank: int
    ranks: int  # before MPI has started, some launchers give only a lower bound


class _Mark(NamedTuple):
    process: int
    rank: int
    ranks: int
    variables: int  # a checksum, which differs under a launcher that the rank itself has started
    socket: int


def announced() -> Place | None:
    """The place that the variables give, or None without a launcher."""
    rank_name, _ = _launcher()
    rank = _number(rank_name)
    return Place(rank, max(announced_size(), rank + 1)) if rank_name else None


def announced_size() -> int:
    """0 if the launcher does not say."""
    return _number(_launcher()[1])


def place_on_host() -> Place | None:
    """Among this host's ranks. None unless the launcher is MPICH's."""
    ranks = _number("MPI_LOCALNRANKS")
    return Place(_number("MPI_LOCALRANKID"), ranks) if ranks else None


def parent_place() -> Place | None:
    """The place of the rank that has started this process, by whatever means and through whatever
    other processes. None in the rank itself, and where no launcher is involved.
    """
    if _MARK not in os.environ:
        return None
    mark = _Mark(*map(int, os.environ[_MARK].split(",")))
    is_same_launch = mark.variables == _checksum() and _socket() in (0, mark.socket)
    return Place(mark.rank, mark.ranks) if is_same_launch and mark.process != os.getpid() else None


def is_interactive() -> bool:
    """Whether this was typed into the shell of `srun --pty`, whose other tasks run no command."""
    return (
        "SLURM_PTY_PORT" in os.environ
        and _number("SLURM_PROCID") == 0
        and os.getpgrp() != _number("SLURM_TASK_PID")  # a shell gives each command a new group
        and not any(name in os.environ for name in _SET_BY_MPIRUN_ONLY)
    )


def claim() -> None:
    """Called on import, since a script may start other programs before it starts MPI."""
    if place := parent_place():
        disconnect(place, process=0)
        # Launchers send the warning to a rank's whole group, and the rank needs its workers
        # until it has stopped.
        if signal.getsignal(signal.SIGUSR1) == signal.SIG_DFL:
            with suppress(ValueError):  # not on the main thread
                signal.signal(signal.SIGUSR1, lambda *_: None)
        return
    _forget_other_launch()
    place = announced()
    if place and (place.ranks > 1 or _connection()) and not is_interactive():
        _leave_mark(place, os.getpid())


def disconnect(place: Place, process: int) -> None:
    """Hide the launcher from the programs that this one starts, which may use MPI themselves."""
    drop_connection()
    _leave_mark(place, process)


def drop_connection() -> None:
    for name in _connection():
        del os.environ[name]
    # Without a launcher, Open MPI 4 starts its own, and sets variables that os.environ misses.
    entries = ctypes.POINTER(ctypes.c_char_p).in_dll(ctypes.CDLL(None), "environ")
    for entry in map(os.fsdecode, list(itertools.takewhile(bool, iter(entries)))):
        if entry.startswith(_CONNECTION):
            os.unsetenv(entry.partition("=")[0])


def _leave_mark(place: Place, process: int) -> None:
    os.environ[_MARK] = ",".join(map(str, _Mark(process, *place, _checksum(), _socket())))


def _forget_other_launch() -> None:
    """A Slurm job or step that a rank has started still carries that rank's number."""
    if _MARK in os.environ and not _connection():
        for rank_name, _ in _LAUNCHERS[:-1]:
            os.environ.pop(rank_name, None)


def _launcher() -> tuple[str, str]:
    return next((names for names in _LAUNCHERS if names[0] in os.environ), ("", ""))


def _connection() -> list[str]:
    return sorted(name for name in os.environ if name.startswith(_CONNECTION))


def _checksum() -> int:
    names = [*_connection(), "SLURM_JOB_ID", "SLURM_STEP_ID"]
    return zlib.crc32(ascii([(name, os.environ.get(name)) for name in names]).encode())


def _socket() -> int:
    """The inode of the socket to the launcher, or 0. Two launches may use the same descriptor."""
    with suppress(KeyError, ValueError, OSError):
        status = os.fstat(int(os.environ["PMI_FD"]))
        if stat.S_ISSOCK(status.st_mode):
            return status.st_ino
    return 0


def _number(name: str) -> int:
    value = os.environ.get(name, "")
    return int(value) if value.isdecimal() else 0
