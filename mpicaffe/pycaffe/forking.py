"""Letting the processes that a script forks run nets too."""

import ctypes
import functools
import os
from contextlib import suppress

_SOFT_PAUSE = 1


@functools.cache
def prepare_for_forks() -> None:
    os.register_at_fork(before=_dismiss_openmp_threads)


def _dismiss_openmp_threads() -> None:
    """A child inherits GNU OpenMP's record of its threads, and would wait for them for ever."""
    with suppress(OSError, AttributeError):  # it is not loaded, or too old to pause
        ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD).omp_pause_resource_all(_SOFT_PAUSE)
