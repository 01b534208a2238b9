"""What a data layer reads from."""

from typing import NamedTuple, Protocol

import numpy as np

from mpicaffe.data.batch import Batch, Request


class Record(NamedTuple):
    pixels: np.ndarray  # channels, rows, columns; uint8 or float32
    label: int


class Source(Protocol):
    """Random access to records, from any thread."""

    def __len__(self) -> int: ...

    def read(self, index: int) -> Record: ...

    def describe(self, index: int) -> str:
        """Where a user finds this record."""


class Reader(Protocol):
    def fill(self, batch: Batch, request: Request) -> None:
        """Called on the prefetch thread."""
