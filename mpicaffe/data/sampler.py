"""Which positions of the endless record sequence a rank reads."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sampler:
    """Position p is record p modulo the database's length. Each slot is one contiguous run."""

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
