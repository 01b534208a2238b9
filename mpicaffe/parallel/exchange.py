"""The ways of summing a bucket of gradients over the ranks."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Protocol, cast

import numpy as np

from mpicaffe.core.context import Context
from mpicaffe.core.parameters import ParameterSpace, Span
from mpicaffe.log import log
from mpicaffe.parallel.host_memory import share_zeros
from mpicaffe.parallel.reducer import OnSummed
from mpicaffe.parallel.sharded_optimizer import MOST_RANKS, ShardedOptimizer, pieces_of, shards_of

if TYPE_CHECKING:
    from mpicaffe.parallel.communicator import MpiCommunicator

Sum = Callable[[np.ndarray], None]  # an all-reduce of a flat array

_CACHED_PIECE = 1 << 19  # elements that stay in cache from the sum to the update


class Exchange(Protocol):
    description: str

    def reduce(self, bucket: Span, on_summed: OnSummed | None) -> None: ...

    def gather(self, arrays: Sequence[np.ndarray]) -> None: ...


def choose_exchange(context: Context, space: ParameterSpace, *, may_shard: bool) -> Exchange:
    world, wire_dtype = cast("MpiCommunicator", context.communicator), context.wire_dtype
    if may_shard and (shared := SharedOnHost.create(world, space, wire_dtype)):
        return shared
    if may_shard and _can_shard(world, wire_dtype):
        return ShardedOptimizer(world.background, space)
    description = f"all-reduce in {wire_dtype}" if wire_dtype else "all-reduce"
    return AllReduce(space, _sum_over(world.background, wire_dtype), description)


def _can_shard(group: "MpiCommunicator", wire_dtype: str | None) -> bool:
    return 1 < group.ranks <= MOST_RANKS and not wire_dtype  # weights cannot travel in 16 bits


def _sum_over(group: "MpiCommunicator", wire_dtype: str | None) -> Sum:
    if not wire_dtype:
        return group.all_reduce
    from mpicaffe.parallel.bfloat16 import Bfloat16Sum  # keeps ml_dtypes out of the start-up

    return Bfloat16Sum(group).all_reduce


class AllReduce:
    """Every rank gets the whole sum, and updates its own copy of the weights."""

    def __init__(self, space: ParameterSpace, all_reduce: Sum, description: str) -> None:
        self._space, self._all_reduce, self.description = space, all_reduce, description

    def reduce(self, bucket: Span, on_summed: OnSummed | None) -> None:
        self._all_reduce(self._space.gradients[bucket.start : bucket.stop])
        if on_summed:
            on_summed(bucket, None)

    def gather(self, arrays: Sequence[np.ndarray]) -> None:
        pass


class SharedOnHost:
    """A host's ranks share one copy of weights and history, and each updates a slice of it.

    A rank sums its slice of its neighbours' gradients in place, and then with the ranks that
    have the same slice on the other hosts.
    """

    def __init__(
        self,
        world: "MpiCommunicator",
        space: ParameterSpace,
        gradients: list[np.ndarray],
        wire_dtype: str | None,
    ) -> None:
        self._host, self._counterparts = world.host, world.counterparts
        self._neighbours = list(gradients)
        self._own = self._neighbours.pop(self._host.rank)
        ranks, hosts = self._host.ranks, self._counterparts.ranks
        self.description = f"shared memory between {ranks} ranks on each of {hosts} host(s)"
        self._all_reduce = _sum_over(self._counterparts, wire_dtype)
        self._sharded = None
        if _can_shard(self._counterparts, wire_dtype):
            self._sharded = ShardedOptimizer(self._counterparts, space)
            self.description += ", which shard the optimiser"
        elif wire_dtype and hosts > 1:
            self.description += f", and in {wire_dtype} between them"
        elif wire_dtype:
            log.warning("--exchange is ignored: on one host, gradients are not sent anywhere")

    @classmethod
    def create(
        cls, world: "MpiCommunicator", space: ParameterSpace, wire_dtype: str | None
    ) -> "SharedOnHost | None":
        """Moves the space into shared memory. None unless all hosts can, with equal rank counts."""
        neighbours = world.host.ranks
        if set(world.all_gather(neighbours)) != {neighbours} or neighbours == 1:
            return None
        sizes = [len(array) for array in (space.values, space.average, *space.history)]
        gradient_sizes = [len(space.gradients)] * neighbours
        arrays = share_zeros(world.host, sizes + gradient_sizes, space.values.dtype)
        if not all(world.all_gather(arrays is not None)) or arrays is None:
            return None
        values, space.average, *history = arrays[: len(sizes)]
        gradients = arrays[len(sizes) :]
        if world.host.rank == 0:
            values[...] = space.values
        world.host.barrier()
        space.relocate(values, gradients[world.host.rank], history)
        return cls(world, space, gradients, wire_dtype)

    def reduce(self, bucket: Span, on_summed: OnSummed | None) -> None:
        assert on_summed is not None
        # Past this, no neighbour writes the bucket's gradients or reads its weights.
        self._host.barrier()
        shard = shards_of(bucket, self._host.ranks, self._own.dtype)[self._host.rank]
        own = replace(bucket, start=shard.start, stop=shard.stop)
        if self._sharded:
            self._sharded.reduce(own, on_summed, lambda piece: self._sum(piece, self._neighbours))
            return
        for piece in pieces_of(own, _CACHED_PIECE):
            if self._counterparts.ranks > 1:
                self._all_reduce(self._sum(piece, self._neighbours))
                on_summed(piece, None)
            else:
                self._sum(piece, self._neighbours[:-1])
                on_summed(piece, self._neighbours[-1][piece.start : piece.stop])

    def gather(self, arrays: Sequence[np.ndarray]) -> None:
        if self._sharded:
            self._sharded.gather(arrays)
            self._host.barrier()

    def _sum(self, piece: Span, neighbours: list[np.ndarray]) -> np.ndarray:
        total = self._own[piece.start : piece.stop]
        for gradients in neighbours:
            total += gradients[piece.start : piece.stop]
        return total
