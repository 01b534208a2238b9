"""Two network namespaces with a link between them, as two hosts. Needs root, iproute2 and MPICH."""

import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_DEVICE = "link0"
# Make MPICH treat the ranks as two hosts, and use TCP between them.
OVER_TCP = {"MPIR_CVAR_NOLOCAL": "1", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": _DEVICE}
OVER_TCP |= {"UCX_TLS": "tcp", "UCX_NET_DEVICES": _DEVICE, "OMP_NUM_THREADS": "1"}


def _shell(command: str) -> None:
    subprocess.run(command.split(), check=True)


@contextmanager
def linked_namespaces() -> Iterator[list[str]]:
    names = [f"mpicaffe-{os.getpid()}-{side}" for side in range(2)]
    with ExitStack() as stack:
        for name in names:
            _shell(f"ip netns add {name}")
            stack.callback(_shell, f"ip netns delete {name}")
        _shell(f"ip -n {names[0]} link add {_DEVICE} type veth peer {_DEVICE} netns {names[1]}")
        for host, name in enumerate(names, 1):
            _shell(f"ip -n {name} address add 192.0.2.{host}/24 dev {_DEVICE}")
            for device in (_DEVICE, "lo"):
                _shell(f"ip -n {name} link set {device} mtu 9000 up")
        for name in names:
            _wait_for_link(name)
        yield names


def _wait_for_link(name: str) -> None:
    """The kernel marks a link as running up to a second late, and MPI will not use it before."""
    deadline = time.monotonic() + 30
    while b"state UP" not in subprocess.check_output(["ip", "-n", name, "link", "show", _DEVICE]):
        if time.monotonic() > deadline:
            raise TimeoutError(f"the link in the namespace {name} has not come up")
        time.sleep(0.05)


def limit_link(names: list[str], bits_per_second: float) -> None:
    bucket = f"tbf rate {bits_per_second:.0f}bit burst 64kb latency 500ms"
    for name in names:
        _shell(f"tc -n {name} qdisc replace dev {_DEVICE} root {bucket}")


def cut_link(names: list[str]) -> None:
    _shell(f"ip -n {names[0]} link set {_DEVICE} down")


def bytes_sent(name: str) -> int:
    counter = f"/sys/class/net/{_DEVICE}/statistics/tx_bytes"
    return int(subprocess.check_output(["ip", "netns", "exec", name, "cat", counter]))


def one_rank_in_each(names: list[str], program: list[str]) -> list[str]:
    """The arguments for mpirun."""
    first, second = (["-np", "1", "ip", "netns", "exec", name, *program] for name in names)
    return [*first, ":", *second]
