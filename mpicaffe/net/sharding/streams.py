"""Finding out, from its first batches, whether a data layer gives all ranks the same stream."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from mpicaffe.core.communicator import Communicator
from mpicaffe.formats import plain
from mpicaffe.layers.user_code import generators
from mpicaffe.layers.user_code.source_state import Signs
from mpicaffe.net.sharding.sources import Source


@dataclass(frozen=True)
class _Sample:
    tops: tuple[int, ...]  # digests
    varied: tuple[bool, ...]  # whether each top holds several values
    signs: Signs
    generators: int | None  # the global ones, if the layer draws from them
    asked_for_rank: bool
    asked_for_count: bool  # which sharding needs, and seeding or logging by rank does not


class Comparison:
    """One layer's latest batch on all ranks."""

    def __init__(self, samples: Sequence[_Sample]) -> None:
        self._samples, self._signs = samples, [sample.signs for sample in samples]

    @property
    def has_same_batch(self) -> bool:
        return _alike(sample.tops for sample in self._samples)

    @property
    def differs(self) -> bool:
        """Whether any value in the layer differs between ranks, or might without showing."""
        states = ((sample.signs.everything, sample.generators) for sample in self._samples)
        return self._has_stream or not _alike(states)

    @property
    def asked_for_rank(self) -> bool:
        return any(sample.asked_for_rank for sample in self._samples)

    @property
    def has_same_records(self) -> bool:
        """True even if each rank augments them with other random numbers: then the layer's settings
        and orders are alike, and its cursor or its labels move in step.
        """
        if self.has_same_batch:
            return True
        may_shard = any(sample.asked_for_count for sample in self._samples)
        if may_shard or not _alike(signs.settings for signs in self._signs):
            return False
        columns = zip(*(sample.tops for sample in self._samples), strict=True)
        same_labels = any(map(all, zip(map(_alike, columns), self._samples[0].varied, strict=True)))
        same_cursor = frozenset.intersection(*(signs.cursors for signs in self._signs))
        if self.asked_for_rank:
            return same_labels and bool(same_cursor) and self._draws_apart
        if same_labels:
            return bool(same_cursor) or self._has_stream
        return bool(same_cursor) and self._draws_apart

    @property
    def may_be_constant(self) -> bool:
        draws = self._samples[0].generators is not None
        return self.has_same_batch and not (draws or self.differs or self._signs[0].has_moved)

    @property
    def may_have_same_records(self) -> bool:
        """Whether a worker or an iterator hides its place, and nothing shows that it shards."""
        if self.asked_for_rank or self.shards_itself(setup_draws=True):
            return False
        return self._has_stream

    def shards_itself(self, *, setup_draws: bool) -> bool:
        """Whether it has learned its rank in a way that we cannot hide from it."""
        if self.has_same_batch or self._draws_apart:
            return False
        is_rank = (
            {path for path, value in signs.integers if value == rank}
            for rank, signs in enumerate(self._signs)
        )
        other_records = not (setup_draws or _alike(signs.records for signs in self._signs))
        return other_records or bool(set.intersection(*is_rank))

    @property
    def _has_stream(self) -> bool:
        return any(signs.has_stream for signs in self._signs)

    @property
    def _draws_apart(self) -> bool:
        return not _alike((sample.generators, sample.signs.generators) for sample in self._samples)


def compare(sources: Sequence[Source], communicator: Communicator) -> list[Comparison]:
    """Read each a batch ahead, in the net's order, since they may share the global generators."""
    readings = []
    for source in sources:
        before = source.state.survey()
        tops = source.read_ahead()
        readings.append((tops, Signs.of(before, source.state.survey())))
    drawn = plain.digest(generators.digests())[0]
    samples = [
        _Sample(
            tuple(plain.digest(top)[0] for top in tops),
            tuple(bool((top != top.flat[:1]).any()) for top in tops),
            signs,
            drawn if source.draws else None,
            source.view.was_asked,
            source.view.was_asked_for_count,
        )
        for source, (tops, signs) in zip(sources, readings, strict=True)
    ]
    return [Comparison(by_rank) for by_rank in zip(*communicator.all_gather(samples), strict=True)]


def _alike(values: Iterable[object]) -> bool:
    return len(set(values)) == 1
