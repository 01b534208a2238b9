"""Which cores one rank computes on, and with how many threads."""

import math
import os
from collections import Counter
from collections.abc import Sequence

from mpicaffe.parallel import cgroups
from mpicaffe.parallel.cgroups import Quotas


def usable_cores() -> frozenset[int]:
    if hasattr(os, "sched_getaffinity"):
        return frozenset(os.sched_getaffinity(0))
    return frozenset(range(os.cpu_count() or 1))


def usable_cpus() -> int:
    """How many cores this process could keep busy if it were alone."""
    return max(1, int(min([len(usable_cores()), *cgroups.cpu_quotas().values()])))


def quota_share(own: Quotas, on_host: Sequence[Quotas]) -> float:
    """The CPUs that this rank's cgroups allow it, if each is shared among the ranks in it."""
    members = Counter(group for quotas in on_host for group in quotas)
    return min((cpus / members[group] for group, cpus in own.items()), default=math.inf)


def thread_budget(
    own: frozenset[int], on_host: Sequence[frozenset[int]], quota: float = math.inf
) -> int:
    """OMP_NUM_THREADS, or this rank's cores, each shared among the ranks that may run on it.

    A quota is rounded down: threads that overdraw it are all stopped until its next period.
    """
    requested = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if requested.isdecimal() and int(requested) > 0:
        return int(requested)
    users = Counter(core for cores in on_host for core in cores)
    return max(1, int(min(quota, sum(1 / users[core] for core in own)) + 1e-9))


def pinned_core(on_host: Sequence[frozenset[int]], rank_on_host: int) -> int | None:
    """A core of its own for a rank, if unbound ranks fill all cores evenly.

    Left to itself, the scheduler wakes one rank's helper threads on another rank's core.
    """
    cores = sorted(on_host[0])
    if len(set(on_host)) > 1 or len(cores) == 1 or len(on_host) % len(cores):
        return None
    return cores[rank_on_host % len(cores)]
