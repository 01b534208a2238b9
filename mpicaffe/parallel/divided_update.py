"""An all-reduce with the update between its two halves.

Each rank is sent one share of the gradient, sums and updates it, and sends the new weights to the
others. That takes an all-reduce's bytes, but each value is summed and updated only once, in cache.
Only a share's owner knows its history.
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain, pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mpicaffe.core.parameters import ParameterSpace, Span
from mpicaffe.engines.layout import ALIGNMENT
from mpicaffe.solvers.sync import OnSummed

if TYPE_CHECKING:
    from mpicaffe.parallel.communicator import Communicator, Requests

MOST_RANKS = 8  # each talks to every other; among more, MPI's all-reduce needs far fewer messages
# Elements. Messages of 2 MB take less processor time over TCP, but their handshakes idle the link.
_PIECE = 1 << 19
_PIECES_IN_FLIGHT = 3  # so that the link stays busy while one of them is updated
_GRADIENTS, _WEIGHTS = range(2)  # tags


def pieces_of(run: Span) -> Iterator[Span]:
    """They stay in cache from the sum to the update."""
    for start in range(run.start, run.stop, _PIECE):
        yield replace(run, start=start, stop=min(start + _PIECE, run.stop))


def shares_of(run: Span, count: int, dtype: np.dtype) -> list[slice]:
    """In whole cache lines. Some may be empty."""
    line = ALIGNMENT // dtype.itemsize
    lines = (run.stop - run.start) // line
    edges = (run.start + lines * edge // count * line for edge in range(count + 1))
    return [slice(*pair) for pair in pairwise(edges)]


class _Transfer(NamedTuple):
    share: Span  # this rank's
    addends: list[np.ndarray]  # for it, from each other rank
    arriving: "Requests"  # those addends
    others: "Requests"


class DividedUpdate:
    def __init__(self, group: "Communicator", space: ParameterSpace) -> None:
        """Nothing else may send messages within `group`."""
        self._group, self._space = group, space
        self.description = f"dividing the update among {group.ranks} ranks"
        room = _PIECE // group.ranks + ALIGNMENT
        self._inboxes = deque(np.empty((_PIECES_IN_FLIGHT, group.ranks, room), space.values.dtype))
        self._divided: dict[int, Span] = {}  # buckets, by their starts

    def add_up(
        self,
        bucket: Span,
        on_summed: OnSummed | None,
        prepare: Callable[[Span], object] = lambda piece: None,
    ) -> None:
        """`prepare` is called for each piece just before its gradient is sent."""
        assert on_summed is not None
        if bucket.stop - bucket.start < _PIECE:  # a second round of messages would cost more
            prepare(bucket)
            self._group.add_up(self._space.gradients[bucket.start : bucket.stop])
            on_summed(bucket, None)
            return
        self._divided[bucket.start] = bucket
        summing: deque[_Transfer] = deque()
        spreading: deque[Requests] = deque()
        self._group.barrier()  # sleep until all ranks have come; after that, every poll moves data
        for piece in pieces_of(bucket):
            prepare(piece)
            summing.append(self._deal_out(piece))
            if len(summing) == _PIECES_IN_FLIGHT:
                spreading.append(self._update(summing.popleft(), on_summed))
            if len(spreading) > _PIECES_IN_FLIGHT:
                self._group.wait(spreading.popleft())
        spreading += [self._update(transfer, on_summed) for transfer in summing]
        for requests in spreading:
            self._group.wait(requests)

    def complete_history(self) -> None:
        group = self._group
        group.barrier()
        for history in self._space.history:
            for piece in chain.from_iterable(map(pieces_of, self._divided.values())):
                shares = [history[share] for share in self._shares(piece)]
                requests = group.receive(shares, _WEIGHTS)
                group.wait(requests + group.send([shares[group.rank]] * group.ranks, _WEIGHTS))

    def _deal_out(self, piece: Span) -> _Transfer:
        group, space, shares = self._group, self._space, self._shares(piece)
        own = shares[group.rank]
        self._inboxes.rotate()
        addends = list(self._inboxes[0][:, : own.stop - own.start])
        arriving = group.receive(addends, _GRADIENTS)
        # Asked for early, since MPI makes a copy of what arrives unasked.
        others = group.receive([space.values[share] for share in shares], _WEIGHTS)
        others += group.send([space.gradients[share] for share in shares], _GRADIENTS)
        del addends[group.rank]
        return _Transfer(replace(piece, start=own.start, stop=own.stop), addends, arriving, others)

    def _update(self, transfer: _Transfer, on_summed: OnSummed) -> "Requests":
        """Returns what is still under way."""
        group, own = self._group, slice(transfer.share.start, transfer.share.stop)
        group.wait(transfer.arriving)
        total, (*addends, last) = self._space.gradients[own], transfer.addends
        for addend in addends:
            total += addend
        on_summed(transfer.share, last)
        return transfer.others + group.send([self._space.values[own]] * group.ranks, _WEIGHTS)

    def _shares(self, piece: Span) -> list[slice]:
        return shares_of(piece, self._group.ranks, self._space.values.dtype)
