"""How many threads one rank may compute with."""

import os
from collections import Counter
from collections.abc import Sequence


def usable_cores() -> frozenset[int]:
    if hasattr(os, "sched_getaffinity"):
        return frozenset(os.sched_getaffinity(0))
    return frozenset(range(os.cpu_count() or 1))


def thread_budget(own: frozenset[int], on_host: Sequence[frozenset[int]]) -> int:
    """OMP_NUM_THREADS, or this rank's cores, each shared among the ranks that may run on it."""
    requested = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if requested.isdecimal() and int(requested) > 0:
        return int(requested)
    users = Counter(core for cores in on_host for core in cores)
    return max(1, int(sum(1 / users[core] for core in own) + 1e-9))
