"""What a data layer reads from."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol

import numpy as np

from mpicaffe.data.batch import Batch, BatchRequest


class Record(NamedTuple):
    pixels: np.ndarray  # channels, rows, columns; uint8 or float32
    label: Any  # a number, or whatever else its Transformer can store


class Stack(NamedTuple):
    pixels: np.ndarray  # records, channels, rows, columns; uint8
    labels: list[float]


class Source(Protocol):
    """Random access to records, from any thread."""

    def __len__(self) -> int: ...

    def read(self, index: int) -> Record: ...

    def read_stack(self, indices: list[int]) -> Stack | None:
        """A quicker way to many small records. None, unless they are raw, sound and alike."""
        return None

    def sample_labels(self) -> Iterable[float | None]:
        """Those of the first records and of the last, with None where there is no label."""
        return [None]

    def describe(self, index: int) -> str:
        """Where a user finds this record."""


class Reader(Protocol):
    def fill(self, batch: Batch, request: BatchRequest) -> None:
        """Called on the prefetch thread."""
