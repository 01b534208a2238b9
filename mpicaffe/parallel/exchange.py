"""The two ways of summing a bucket of gradients over the ranks."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from mpicaffe.core.parameters import ParameterSpace, Span
from mpicaffe.engines.layout import ALIGNMENT
from mpicaffe.log import log
from mpicaffe.parallel.half_sum import HalfSum
from mpicaffe.parallel.host_memory import share_zeros
from mpicaffe.solvers.sync import OnSummed

if TYPE_CHECKING:
    from mpicaffe.parallel.communicator import Communicator

_PIECE = 1 << 19  # elements that stay in cache from the sum to the update


class AllReduce:
    """Every rank gets the whole sum, and updates its own copy of the weights."""

    def __init__(self, world: "Communicator", space: ParameterSpace, *, halved: bool) -> None:
        self._add_up = HalfSum(world).add_up if halved else world.add_up
        self._space = space
        self.description = "all-reduce" + " in bfloat16" * halved

    def add_up(self, bucket: Span, on_summed: OnSummed | None) -> None:
        self._add_up(self._space.gradients[bucket.start : bucket.stop])
        if on_summed:
            on_summed(bucket)


class SharedOnHost:
    """A host's ranks share one copy of weights and history, and each updates a slice of it.

    A rank sums its slice of its neighbours' gradients in place, then all-reduces that with the
    ranks that have the same slice on the other hosts.
    """

    def __init__(self, world: "Communicator", gradients: list[np.ndarray], *, halved: bool) -> None:
        self._host, self._counterparts = world.host, world.counterparts
        self._neighbours = list(gradients)
        self._own = self._neighbours.pop(self._host.rank)
        hosts = self._counterparts.ranks
        self.description = (
            f"shared memory between {self._host.ranks} ranks on each of {hosts} host(s)"
        )
        self._add_up = HalfSum(self._counterparts).add_up if halved else self._counterparts.add_up
        if halved and hosts > 1:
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
        return cls(world, gradients, halved=halved)

    def add_up(self, bucket: Span, on_summed: OnSummed | None) -> None:
        assert on_summed is not None
        # Past this, no neighbour writes the bucket's gradients or reads its weights.
        self._host.barrier()
        line = ALIGNMENT // self._own.itemsize
        lines = (bucket.stop - bucket.start) // line
        first, stop = (
            bucket.start + lines * edge // self._host.ranks * line
            for edge in (self._host.rank, self._host.rank + 1)
        )
        pieces = [slice(start, min(start + _PIECE, stop)) for start in range(first, stop, _PIECE)]
        for piece in pieces:
            total = self._own[piece]
            for gradients in self._neighbours:
                total += gradients[piece]
            if self._counterparts.ranks > 1:
                self._add_up(total)
            on_summed(replace(bucket, start=piece.start, stop=piece.stop))
