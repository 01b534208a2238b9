"""How a net's layers reach the other ranks. This base class is the job of one process."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")


class Peers:
    """All ranks make the same collective calls in the same order. They may overlap the exchange
    of gradients.
    """

    rank = 0  # in the job, also where a net runs as if it were alone

    def all_reduce(self, array: np.ndarray) -> None:
        """Replace a flat NumPy array by its sum over the ranks."""

    def begin_all_reduce(self, array: np.ndarray) -> Callable[[], None]:
        """Of a few numbers. Returns the function that waits for their sum."""
        return lambda: None

    def all_gather(self, value: T) -> list[T]:
        return [value]

    def broadcast(self, value: T) -> T:
        """Rank 0's value."""
        return value

    def send(self, value: Any, rank: int, tag: int) -> None:
        """Returns before the value has arrived."""
        raise NotImplementedError

    def receive(self, rank: int, tag: int) -> Any:
        raise NotImplementedError

    def flush(self) -> None:
        """Wait until all that was sent has left."""
