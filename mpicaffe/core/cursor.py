"""Which of the job's batches a net is working on.

Batches are dealt out in rounds: rank r takes slots r, r + ranks, ... of each. A training round
is one global batch, of `iter_size` slots for each rank; a test round has `test_iter` slots.
Data order and random numbers are functions of round and slot, never of the rank count.
"""

import hashlib
from fractions import Fraction

from mpicaffe.core.context import Context


def random_key(*parts: int | str) -> int:
    """64 well-mixed bits that depend on nothing but `parts`."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest())


class BatchCursor:
    def __init__(
        self, context: Context, round_size: int, stream: str, *, is_test: bool = False
    ) -> None:
        self.seed = context.seed
        self.rounds = 0
        self.batches = 0  # this process's, since it started
        self.is_test = is_test
        self.is_split = True  # otherwise rank 0 has every slot
        # Whether the ranks' batches are the parts of one, whose labels are counted together.
        self.pools_counts = False
        self.pooled_ranks = context.ranks  # fewer where a pass holds several such batches
        self.has_pooled = False  # in this pass
        # In an exact test, how many batches its records make. The last slot may be short.
        self.extent: Fraction | None = None
        self._rank, self._ranks = context.rank, context.ranks
        self.resize(round_size)
        self._stream = stream  # keeps the random numbers of different nets apart

    @property
    def slot(self) -> int:
        return self.slots[self.turn]

    @property
    def share(self) -> Fraction:
        """This slot's part of a full batch."""
        return self.share_of(self.slot)

    def share_of(self, slot: int) -> Fraction:
        return min(Fraction(1), (self.extent or self.round_size) - Fraction(slot))

    def records_before(self, batch_size: int) -> int:
        """How many all ranks have had before this batch, given how many it has itself."""
        batches = self.rounds * (self.extent or self.round_size) + self.slot
        return int(batches * batch_size / self.share)

    @property
    def parts(self) -> int:
        """How many neighbouring slots make up one process's batch."""
        return self.pooled_ranks if self.pools_counts else 1

    def resize(self, round_size: int) -> None:
        """Go to the start of a round of this size. The data layers must seek afterwards."""
        self.round_size = round_size
        self.slots = range(self._rank, round_size, self._ranks)
        if not self.is_split:
            self.slots = range(0 if self._rank else round_size)
        self.turn = 0  # this rank's batches so far in the round

    def stop_splitting(self, rounds: int, turn: int) -> None:
        """Rank 0 goes on alone from that place. The data layers must seek afterwards."""
        self.is_split = False
        self.resize(self.round_size)
        self.rounds, self.turn = rounds, 0 if self._rank else turn

    def advance(self) -> None:
        self.has_pooled = False
        self.batches += 1
        self.turn += 1
        if self.turn == len(self.slots):
            self.rounds, self.turn = self.rounds + 1, 0

    def key(self, *parts: int | str) -> int:
        return random_key(self.seed, self._stream, *parts)
