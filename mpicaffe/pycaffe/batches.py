"""Cutting any number of items into a net's batches, and joining the results."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from mpicaffe.errors import require


@dataclass
class Batch:
    arrays: dict[str, np.ndarray]
    size: int
    items: int  # the rest is padding


def split(arrays: Mapping[str, Any], size: int) -> Iterator[Batch]:
    """The last batch is padded with zeros."""
    lengths = {name: len(array) for name, array in arrays.items()}
    count = max(lengths.values())
    require(0 < count == min(lengths.values()), f"give equally many items, and some: {lengths}")
    require(size, "the net's batch size is 0")
    for start in range(0, count, size):
        batch = Batch({}, size, min(size, count - start))
        for name, array in arrays.items():
            part = np.asarray(array[start : start + size])
            padding = [(0, size - batch.items)] + [(0, 0)] * (part.ndim - 1)
            batch.arrays[name] = np.pad(part, padding) if batch.items < size else part
        yield batch


class Results:
    def __init__(self) -> None:
        self._parts: dict[str, list[np.ndarray]] = defaultdict(list)

    def add(self, arrays: Mapping[str, np.ndarray], batch: Batch) -> None:
        """Keeps a copy, less the padding's rows. A scalar counts as one row for the batch."""
        for name, array in arrays.items():
            has_items = array.shape[:1] == (batch.size,)
            self._parts[name].append(
                np.array(array[: batch.items] if has_items else array, ndmin=1)
            )

    def joined(self) -> dict[str, np.ndarray]:
        return {name: np.concatenate(parts) for name, parts in self._parts.items()}
