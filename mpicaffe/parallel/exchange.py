"""The ways of summing a bucket of gradients over the ranks."""

from dataclasses import replace
from typing import TYPE_CHECKING, Protocol

import numpy as np

from mpicaffe.core.parameters import ParameterSpace, Span
from mpicaffe.log import log
from mpicaffe.parallel.divided_update import MOST_RANKS, DividedUpdate, pieces_of, shares_of
from mpicaffe.parallel.half_sum import HalfSum
from mpicaffe.parallel.host_memory import share_zeros
from mpicaffe.solvers.sync import OnSummed

if TYPE_CHECKING:
    from mpicaffe.parallel.communicator import Communicator

_CACHED_PIECE = 1 << 19  # elements that stay in cache from the sum to the update


class Exchange(Protocol):
    description: str

    def add_up(self, bucket: Span, on_summed: OnSummed | None) -> None: ...

    def complete_history(self) -> None: ...


def choose_exchange(
    world: "Communicator", space: ParameterSpace, *, divisible: bool, halved: bool
) -> Exchange:
    if divisible and (shared := SharedOnHost.create(world, space, halved=halved)):
        return shared
    if divisible and _can_divide(world, halved=halved):
        return DividedUpdate(world.duplicate(), space)
    return AllReduce(world, space, halved=halved)


def _can_divide(group: "Communicator", *, halved: bool) -> bool:
    return 1 < group.ranks <= MOST_RANKS and not halved  # weights cannot travel in 16 bits


class AllReduce:
    """Every rank gets the whole sum, and updates its own copy of the weights."""

    def __init__(self, world: "Communicator", space: ParameterSpace, *, halved: bool) -> None:
        self._add_up = HalfSum(world).add_up if halved else world.add_up
        self._space = space
        self.description = "all-reduce" + " in bfloat16" * halved

    def add_up(self, bucket: Span, on_summed: OnSummed | None) -> None:
        self._add_up(self._space.gradients[bucket.start : bucket.stop])
        if on_summed:
            on_summed(bucket, None)

    def complete_history(self) -> None:
        pass


class SharedOnHost:
    """A host's ranks share one copy of weights and history, and each updates a slice of it.

    A rank sums its slice of its neighbours' gradients in place, and then with the ranks that
    have the same slice on the other hosts.
    """

    def __init__(
        self,
        world: "Communicator",
        space: ParameterSpace,
        gradients: list[np.ndarray],
        *,
        halved: bool,
    ) -> None:
        self._host, self._counterparts = world.host, world.counterparts
        self._neighbours = list(gradients)
        self._own = self._neighbours.pop(self._host.rank)
        hosts = self._counterparts.ranks
        self.description = (
            f"shared memory between {self._host.ranks} ranks on each of {hosts} host(s)"
        )
        self._add_up = HalfSum(self._counterparts).add_up if halved else self._counterparts.add_up
        self._divided = None
        if _can_divide(self._counterparts, halved=halved):
            self._divided = DividedUpdate(self._counterparts, space)
            self.description += ", which divide the update"
        elif halved and hosts > 1:
            self.description += ", and in bfloat16 between them"
        elif halved:
            log.warning("--exchange is ignored: on one host, gradients are not sent anywhere")

    @classmethod
    def create(
        cls, world: "Communicator", space: ParameterSpace, *, halved: bool
    ) -> "SharedOnHost | None":
        """Moves the space into shared memory. None unless all hosts can, with equal rank counts."""
        neighbours = world.host.ranks
        if set(world.gather(neighbours)) != {neighbours} or neighbours == 1:
            return None
        sizes = [len(array) for array in (space.values, *space.history)]
        arrays = share_zeros(
            world.host, sizes + [len(space.gradients)] * neighbours, space.values.dtype
        )
        if not all(world.gather(arrays is not None)) or arrays is None:
            return None
        values, *history = arrays[: len(sizes)]
        gradients = arrays[len(sizes) :]
        if world.host.rank == 0:
            values[...] = space.values
        world.host.barrier()
        space.relocate(values, gradients[world.host.rank], history)
        return cls(world, space, gradients, halved=halved)

    def add_up(self, bucket: Span, on_summed: OnSummed | None) -> None:
        assert on_summed is not None
        # Past this, no neighbour writes the bucket's gradients or reads its weights.
        self._host.barrier()
        share = shares_of(bucket, self._host.ranks, self._own.dtype)[self._host.rank]
        run = replace(bucket, start=share.start, stop=share.stop)
        if self._divided:
            self._divided.add_up(run, on_summed, lambda piece: self._sum(piece, self._neighbours))
            return
        for piece in pieces_of(run, _CACHED_PIECE):
            if self._counterparts.ranks > 1:
                self._add_up(self._sum(piece, self._neighbours))
                on_summed(piece, None)
            else:
                self._sum(piece, self._neighbours[:-1])
                on_summed(piece, self._neighbours[-1][piece.start : piece.stop])

    def complete_history(self) -> None:
        if self._divided:
            self._divided.complete_history()
            self._host.barrier()

    def _sum(self, piece: Span, neighbours: list[np.ndarray]) -> np.ndarray:
        total = self._own[piece.start : piece.stop]
        for gradients in neighbours:
            total += gradients[piece.start : piece.stop]
        return total
