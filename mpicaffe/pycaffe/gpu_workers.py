"""Scripts that start a process for each GPU and join them by an NCCL id, as Caffe's train.py does.

Under mpirun the ranks are those processes: rank k does the work of the kth, and none is started.
"""

import functools
import itertools
from collections.abc import Iterator
from multiprocessing.process import BaseProcess
from typing import Any

from mpicaffe.errors import require
from mpicaffe.log import log
from mpicaffe.pycaffe.settings import job

_places: dict[bytes, Iterator[int]] = {}  # for each id, counts the processes that are given it


def take_over_workers(uid: bytes) -> None:
    _places[uid] = itertools.count()
    _watch_starts()


@functools.cache
def _watch_starts() -> None:
    start = BaseProcess.start

    @functools.wraps(start)
    def start_or_stand_in(process: Any) -> None:
        places = _places_of(process)
        if places is None or job().communicator.ranks == 1:
            start(process)
        else:
            _stand_in(process, next(places))

    BaseProcess.start = start_or_stand_in  # type: ignore[method-assign, assignment]


def _places_of(process: Any) -> Iterator[int] | None:
    """None for a process that has no id, or that may wait for its parent through a queue."""
    given = [*getattr(process, "_args", ()), *getattr(process, "_kwargs", {}).values()]
    if any(type(value).__module__.startswith("multiprocessing") for value in given):
        return None
    return next((_places[v] for v in given if isinstance(v, bytes) and v in _places), None)


def _stand_in(process: Any, place: int) -> None:
    """A failure is raised in the rank, and so ends the job."""
    communicator = job().communicator
    require(
        place < communicator.ranks,
        f"the script gives its NCCL id to more processes than the {communicator.ranks} ranks that "
        "do their work; give mpirun's -np their number",
    )
    if place == communicator.rank:
        log.info("The ranks do the work of the script's processes, one each")
        process.run()
        communicator.barrier()  # the script may go on to read what another one has written
    process._popen = _Ended()


class _Ended:
    """What `join`, `is_alive`, `exitcode`, `terminate` and so on ask of a started process."""

    pid = None

    def poll(self, *_: object) -> int:
        return 0

    wait = terminate = kill = close = poll
