"""Which positions of the endless record sequence a rank reads, and which records are there."""

from dataclasses import dataclass

import numpy as np

from mpicaffe.core.cursor import random_key


@dataclass(frozen=True)
class Sampler:
    """Each slot is one contiguous run of positions."""

    origin: int  # the position at which the first round starts
    batch_size: int
    round_size: int
    slots: range  # this rank's, in every round

    def positions(self, batch: int) -> range:
        """Those of this rank's batch number `batch`."""
        start = self.consumed(batch) + self.slots[batch % len(self.slots)] * self.batch_size
        return range(start, start + self.batch_size)

    def consumed(self, batches: int) -> int:
        """Where the job's next round starts, once this rank has used `batches` batches."""
        rounds = batches // len(self.slots) if batches else 0
        return self.origin + rounds * self.round_size * self.batch_size


@dataclass(frozen=True)
class EpochSampler(Sampler):
    """Every round is the first epoch, so its last slot may be short."""

    records: int

    def positions(self, batch: int) -> range:
        start = super().positions(batch).start
        return range(start, min(start + self.batch_size, self.records))

    def consumed(self, batches: int) -> int:
        return 0


class Order:
    """Epoch after epoch of all records: as stored, or with a `key` shuffled anew in each."""

    def __init__(self, key: int | None = None, skip: int = 0) -> None:
        self._key = key
        self._skip = skip
        self._epoch = -1
        self._permutation = np.empty(0, np.int64)

    def indices(self, positions: range, length: int) -> list[int]:
        indices: list[int] = []
        while missing := len(positions) - len(indices):
            epoch, start = divmod(positions.stop + self._skip - missing, length)
            stop = min(start + missing, length)
            if self._key is None:
                indices += range(start, stop)
            else:
                indices += self._shuffled(self._key, epoch, length)[start:stop].tolist()
        return indices

    def _shuffled(self, key: int, epoch: int, length: int) -> np.ndarray:
        if (epoch, length) != (self._epoch, len(self._permutation)):
            self._epoch = epoch
            self._permutation = np.arange(length, dtype=np.min_scalar_type(length))
            # RandomState, unlike Generator, gives the same order in every release of NumPy.
            bits = np.random.Philox(key=random_key(key, epoch, length))
            np.random.RandomState(bits).shuffle(self._permutation)
        return self._permutation
