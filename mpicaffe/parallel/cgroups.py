"""The CPU quotas of this process's cgroups, by which Docker and Kubernetes limit a job."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# The CPUs' worth of time that each group may use. A group is known by its folder's device and
# inode, because its path differs from one container to the next.
Quotas = dict[tuple[int, int], float]


def cpu_quotas(process: Path = Path("/proc/self")) -> Quotas:
    """Those of its own group and of all above it."""
    quotas: Quotas = {}
    with suppress(OSError):  # no cgroups
        for group in _groups(process):
            with suppress(OSError, ValueError):  # no such file, or "max"
                quota, period = map(int, _read_limit(group))
                if quota > 0:
                    status = group.stat()
                    quotas[status.st_dev, status.st_ino] = quota / period
    return quotas


def _read_limit(group: Path) -> list[str]:
    if (group / "cpu.max").exists():
        return (group / "cpu.max").read_text().split()
    return [(group / f"cpu.cfs_{name}_us").read_text() for name in ("quota", "period")]


def _groups(process: Path) -> Iterator[Path]:
    paths = {}  # by the type of file system: version 1 or 2
    for line in _lines(process / "cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = Path(path)
    for line in _lines(process / "mountinfo"):
        mount, _, system = line.partition(" - ")
        own = paths.get(system.partition(" ")[0])
        root, mount_point = map(_unescape, mount.split(" ")[3:5])
        if own and own.is_relative_to(root):  # a container mounts only its own part of the tree
            inner = own.relative_to(root)
            yield from (Path(mount_point, group) for group in (inner, *inner.parents))


def _lines(path: Path) -> list[str]:
    return path.read_text(errors="surrogateescape").split("\n")[:-1]


def _unescape(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), path)
