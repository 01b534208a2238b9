"""How many threads a rank gets from its cores and CPU quotas."""

import math

import pytest

from mpicaffe.parallel import cgroups, threads
from mpicaffe.parallel.job import Job
from mpicaffe.parallel.threads import pinned_core, thread_budget

pytestmark = pytest.mark.usefixtures("folder")


def quotas_in(folder, own, mounted, files):
    """`own` is a line of /proc/self/cgroup, and `mounted` the group that is the mount's root."""
    for name, text in files.items():
        path = folder / "c g" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")
    kind = "cgroup2" if own.startswith("0::") else "cgroup"
    (folder / "cgroup").write_text(f"5:cpuset:/elsewhere\n{own}\n")
    (folder / "mountinfo").write_text(
        "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n"
        f"2 1 0:33 {mounted} {folder}/c\\040g rw shared:9 - {kind} {kind} rw\n"
    )
    return cgroups.cpu_quotas(folder)


def version_1(group, quota):
    return {f"{group}/cpu.cfs_quota_us": quota, f"{group}/cpu.cfs_period_us": 50000}


@pytest.mark.parametrize(
    ("own", "mounted", "files", "expected"),
    [
        ("0::/", "/", {"cpu.max": "250000 100000"}, [2.5]),
        ("0::/a/b", "/", {"a/cpu.max": "400000 100000", "a/b/cpu.max": "max 100000"}, [4]),
        ("0::/a", "/", {"other/cpu.max": "100000 100000"}, []),
        ("2:cpu,cpuacct:/a/b", "/", version_1("a", 100000) | version_1("a/b", 150000), [3, 2]),
        ("2:cpu:/docker/a", "/docker/a", version_1(".", 25000), [0.5]),
        ("2:cpu:/", "/", version_1(".", -1), []),
    ],
)
def test_cpu_quotas_are_found(folder, own, mounted, files, expected):
    assert list(quotas_in(folder, own, mounted, files).values()) == expected


def test_ranks_share_the_quotas_of_the_groups_that_they_are_in():
    job, one, other = {(0, 1): 6.0}, {(0, 2): 1.0}, {(0, 3): 8.0}
    on_host = [job | one, job | other, {}]
    assert [threads.quota_share(own, on_host) for own in on_host] == [1, 3, math.inf]


@pytest.mark.parametrize(("quota", "budget"), [(0.5, 1), (2.9, 2), (100, 16)])
def test_a_quota_bounds_the_threads(monkeypatch, quota, budget):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(Job, "latest", None)
    monkeypatch.setattr(threads, "usable_cores", lambda: frozenset(range(16)))
    monkeypatch.setattr(cgroups, "cpu_quotas", lambda: {(0, 1): quota})
    assert Job(None).threads == threads.usable_cpus() == budget


def test_ranks_share_the_cores_that_they_may_run_on(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    everything, half = frozenset(range(12)), frozenset(range(6))
    assert thread_budget(everything, [everything] * 3) == 4
    assert thread_budget(everything, [everything] * 20) == 1
    assert thread_budget(half, [half, everything - half]) == 6
    monkeypatch.setenv("OMP_NUM_THREADS", "5")
    assert thread_budget(everything, [everything] * 3) == 5


def test_ranks_are_pinned_only_when_they_fill_the_cores_evenly():
    cores = frozenset({4, 6})
    assert [pinned_core([cores] * 4, rank) for rank in range(4)] == [4, 6, 4, 6]
    assert pinned_core([cores], 0) is pinned_core([cores] * 3, 0) is None
    assert pinned_core([cores, frozenset({1, 2})], 0) is None
