"""Dealing out the batches of the data layers that draw their own.

A layer that gives every rank the same stream runs through all batches on each rank, which keeps
only those of its slots. So the job reads what one process reads with `iter_size` times the ranks.
"""

from collections.abc import Callable, Sequence

from mpicaffe.core.context import EVERYTHING, Context
from mpicaffe.core.cursor import BatchCursor
from mpicaffe.errors import UserError
from mpicaffe.layers.user_code import generators
from mpicaffe.log import log
from mpicaffe.net.sharding.sources import Source
from mpicaffe.net.sharding.streams import compare


class Dealer:
    def __init__(self, sources: Sequence[Source], context: Context, cursor: BatchCursor) -> None:
        self.sources = list(sources)
        self.shared_generators: list[str] = []  # the global ones that are alike on all ranks
        self._context, self._cursor = context, cursor
        self._given = 0  # batches drawn in this turn of all ranks, or in this test
        for source in sources:
            source.is_dealt = True if cursor.is_test and context.ranks > 1 else None

    @property
    def is_dealing(self) -> bool:
        return any(source.is_dealt and not source.is_constant for source in self.sources)

    def note_generators(self) -> None:
        """Note those that are alike on all ranks, before a test draws from them on rank 0 only."""
        if any(source.is_dealt is None for source in self.sources):
            self.shared_generators = self.alike_generators()

    def examine_training(self, *, has_shared_data: bool) -> None:
        """Find which layers need dealing. All ranks call it, before their first batch."""
        communicator, sources = self._context.communicator, self.sources
        if self._context.ranks == 1 or all(source.is_dealt is not None for source in sources):
            return
        alike = self.alike_generators()
        for _ in range(self._cursor.round_size):
            found = compare(sources, communicator)
            # Shards may begin with equal batches by chance.
            if not any(c.has_same_batch and (c.asked_for_rank or c.differs) for c in found):
                break
        for source, comparison in zip(sources, found, strict=True):
            source.is_dealt = comparison.has_same_records
            source.is_constant = comparison.may_be_constant and source.repeats_itself()
        if self.is_dealing or has_shared_data:
            # Images and their labels may come from two layers, which must stay in step.
            for source, comparison in zip(sources, found, strict=True):
                source.is_dealt = source.is_dealt or comparison.may_have_same_records
        self.shared_generators = alike if self.is_dealing else []
        self.report()

    def examine_test(self, *, setup_draws: bool) -> str | None:
        """The layer, if any, whose stream is not certain to be the same on all ranks."""
        if not self.sources:
            return None
        pairs = list(
            zip(self.sources, compare(self.sources, self._context.communicator), strict=True)
        )
        for source, comparison in pairs:
            if comparison.shards_itself(setup_draws=setup_draws):
                raise UserError(
                    f'the layer "{source.node.name}" gives each rank other test data, so no rank '
                    "could score them all; let it ask caffe.solver_rank() and caffe.solver_count() "
                    "in its own methods, where in a test they answer 0 and 1"
                )
        return next((s.node.name for s, c in pairs if c.differs or not c.has_same_batch), None)

    def report(self) -> None:
        for source in self.sources:
            if source.is_constant:
                log.info('The layer "%s" always gives the same batch', source.node.name)
            elif source.is_dealt:
                log.info(
                    'The layer "%s" gives every rank the same stream, so the ranks take its '
                    "batches in turn, as one process with iter_size %d would read them",
                    *(source.node.name, self._cursor.round_size),
                )
            elif source.is_dealt is not None:
                log.info('The layer "%s" gives each rank its own data', source.node.name)

    def alike_generators(self) -> list[str]:
        first, *others = self._context.communicator.all_gather(generators.digests())
        return [name for name in first if all(other[name] == first[name] for other in others)]

    def share_generators(self) -> None:
        """Hand out rank 0's states again: a script or a test may have drawn on one rank alone."""
        if self.shared_generators and not any(s in generators.threaded for s in self.sources):
            states = generators.get_states()
            shared = {name: states[name] for name in self.shared_generators}
            shared = self._context.communicator.broadcast(shared)
            if self._context.rank:
                generators.set_states(shared)

    def forward(self, source: Source, run: Callable[[], None]) -> None:
        if source is next((source for source in self.sources if source.is_dealt), None):
            turn = self._cursor.slot % self._period
            if turn < self._given:
                self._skip_to(self._period)
                self._given = 0
            self._skip_to(turn)
            self._given += 1
        source.pull(run)

    def catch_up(self, *, has_begun: bool = False) -> None:
        """Go past the other ranks' remaining batches, to where one process would be."""
        if (self._given or has_begun) and self._given < self._period:
            visible = self.sources if self._context.visible is EVERYTHING else []
            tops = [source.copy_tops() for source in visible]
            self._skip_to(self._period)
            for source, arrays in zip(visible, tops, strict=True):
                source.set_tops(arrays)
        self.rewind()

    def rewind(self) -> None:
        self._given = 0

    @property
    def _period(self) -> int:
        return self._cursor.round_size if self._cursor.is_test else self._context.ranks

    def _skip_to(self, turn: int) -> None:
        for _ in range(self._given, turn):
            for source in self.sources:
                if source.is_dealt:
                    source.pull()
        self._given = turn
