"""How the ranks talk, in MPI's terms. This base class is the job of one process."""

import socket
from collections.abc import Callable
from functools import cached_property
from typing import Any, Protocol, TypeVar

import numpy as np

T = TypeVar("T")


def describe_rank(rank: int) -> str:
    return f"rank {rank}, host {socket.gethostname()}"


class Transport(Protocol):
    """Collectives on flat arrays on a device, in the order of the caller's current stream."""

    description: str

    def all_reduce(self, array: Any) -> None: ...

    def broadcast_array(self, array: Any) -> None: ...


class Communicator:
    """All of its ranks make the same collective calls, in the same order, on one thread each."""

    rank = 0
    ranks = 1

    @property
    def host(self) -> "Communicator":
        """The ranks on this host. As with the next two, all ranks must first ask together."""
        return self

    @property
    def background(self) -> "Communicator":
        """The same ranks, for the thread that exchanges gradients."""
        return self

    @cached_property
    def places(self) -> list[str]:
        """Each rank's number and host, for messages."""
        return self.all_gather(describe_rank(self.rank))

    def barrier(self) -> None:
        pass

    def broadcast(self, value: T) -> T:
        """Rank 0's value."""
        return value

    def broadcast_array(self, array: np.ndarray) -> None:
        """Overwrite a flat NumPy array with rank 0's."""

    def gather(self, value: T) -> list[T]:
        """As `all_gather` on rank 0, and empty on the others."""
        return [value]

    def all_gather(self, value: T) -> list[T]:
        """Every rank's value, in rank order."""
        return [value]

    def all_reduce(self, array: np.ndarray) -> None:
        """Replace a flat NumPy array by its sum over the ranks."""

    def begin_all_reduce(self, array: np.ndarray) -> Callable[[], None]:
        """Of a few numbers. Returns the function that waits for their sum."""
        return lambda: None

    def send(self, value: Any, rank: int, tag: int) -> None:
        """Returns before the value has arrived."""
        raise NotImplementedError

    def receive(self, rank: int, tag: int) -> Any:
        raise NotImplementedError

    def flush(self) -> None:
        """Wait until all that was sent has left."""
