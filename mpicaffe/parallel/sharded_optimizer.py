"""A sharded optimiser: an all-reduce with the update between its two halves.

Each rank is sent one shard of the gradient, sums and updates it, and sends the new weights to the
others. That takes an all-reduce's bytes, but each value is summed and updated only once.
Only a shard's owner knows its history, and its moving average.

A rank always sends before it receives. Otherwise the other rank's data could start first, the reply
that lets this one's start would wait behind it, and the link would carry one direction at a time.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mpicaffe.core.parameters import ParameterSpace, Span
from mpicaffe.engines.layout import ALIGNMENT
from mpicaffe.parallel.reducer import OnSummed

if TYPE_CHECKING:
    from mpicaffe.parallel.communicator import MpiCommunicator, Pending

MOST_RANKS = 8  # each talks to every other; among more, MPI's all-reduce needs far fewer messages
_LEAST_BUCKET = 1 << 19  # elements; for fewer, a second round of messages costs more than it saves
# Elements. Over TCP, messages of megabytes arrive without a copy, which saves a fifth to a third of
# the processor time. Their handshakes cost a link that is the bottleneck up to 5%.
_PIECE = 1 << 21
_PIECES_IN_FLIGHT = 6  # so that the link stays busy through updates and handshakes
_GRADIENTS, _WEIGHTS = range(2)  # tags


def pieces_of(span: Span, size: int = _PIECE) -> Iterator[Span]:
    for start in range(span.start, span.stop, size):
        yield replace(span, start=start, stop=min(start + size, span.stop))


def shards_of(span: Span, count: int, dtype: np.dtype) -> list[slice]:
    """In whole cache lines. Some may be empty."""
    line = ALIGNMENT // dtype.itemsize
    lines = (span.stop - span.start) // line
    edges = (span.start + lines * edge // count * line for edge in range(count + 1))
    return [slice(*pair) for pair in pairwise(edges)]


class _Transfer(NamedTuple):
    piece: Span
    addends: list[np.ndarray]  # for this rank's shard, from each other rank
    arriving: "Pending"  # those addends
    leaving: "Pending"


class ShardedOptimizer:
    def __init__(self, group: "MpiCommunicator", space: ParameterSpace) -> None:
        """Nothing else may send point-to-point messages within `group`."""
        self._group, self._space = group, space
        self.description = f"an optimiser sharded over {group.ranks} ranks"
        room = _PIECE // group.ranks + ALIGNMENT
        self._inboxes = deque(np.empty((_PIECES_IN_FLIGHT, group.ranks, room), space.values.dtype))
        self._sharded: dict[int, Span] = {}  # buckets, by their starts

    def reduce(
        self,
        bucket: Span,
        on_summed: OnSummed | None,
        prepare: Callable[[Span], object] = lambda piece: None,
    ) -> None:
        """`prepare` is called for each piece just before its gradient is sent."""
        assert on_summed is not None
        if bucket.stop - bucket.start < _LEAST_BUCKET:
            prepare(bucket)
            self._group.all_reduce(self._space.gradients[bucket.start : bucket.stop])
            on_summed(bucket, None)
            return
        self._sharded[bucket.start] = bucket
        summing: deque[_Transfer] = deque()
        gathering: deque[Pending] = deque()
        self._group.barrier()  # sleep until all ranks have come; after that, every poll moves data
        for piece in pieces_of(bucket):
            prepare(piece)
            summing.append(self._scatter(piece))
            if len(summing) == _PIECES_IN_FLIGHT:
                gathering.append(self._update(summing.popleft(), on_summed))
            if len(gathering) > _PIECES_IN_FLIGHT:
                self._group.wait(gathering.popleft())
        gathering += [self._update(transfer, on_summed) for transfer in summing]
        for requests in gathering:
            self._group.wait(requests)

    def gather(self, arrays: Sequence[np.ndarray]) -> None:
        group = self._group
        group.barrier()
        for array in arrays:
            for piece in chain.from_iterable(map(pieces_of, self._sharded.values())):
                group.wait(self._all_gather(array, piece))

    def _scatter(self, piece: Span) -> _Transfer:
        group, space, shards = self._group, self._space, self._shards(piece)
        own = shards[group.rank]
        self._inboxes.rotate()
        addends = list(self._inboxes[0][:, : own.stop - own.start])
        leaving = group.send_to_each([space.gradients[shard] for shard in shards], _GRADIENTS)
        arriving = group.receive_from_each(addends, _GRADIENTS)
        del addends[group.rank]
        return _Transfer(piece, addends, arriving, leaving)

    def _update(self, transfer: _Transfer, on_summed: OnSummed) -> "Pending":
        """Returns what is still under way."""
        own = self._shards(transfer.piece)[self._group.rank]
        self._group.wait(transfer.arriving)
        total, (*addends, last) = self._space.gradients[own], transfer.addends
        for addend in addends:
            total += addend
        on_summed(replace(transfer.piece, start=own.start, stop=own.stop), last)
        return transfer.leaving + self._all_gather(self._space.values, transfer.piece)

    def _all_gather(self, array: np.ndarray, piece: Span) -> "Pending":
        """Begin to give each rank's shard of the piece to the others."""
        group, shards = self._group, [array[shard] for shard in self._shards(piece)]
        leaving = group.send_to_each([shards[group.rank]] * group.ranks, _WEIGHTS)
        return leaving + group.receive_from_each(shards, _WEIGHTS)

    def _shards(self, piece: Span) -> list[slice]:
        return shards_of(piece, self._group.ranks, self._space.values.dtype)
