"""The count of forward passes by which a margin is annealed."""

from mpicaffe.core.cursor import BatchCursor
from mpicaffe.layers.needs import LayerState


class PassCount(LayerState):
    """That of the one process which the ranks stand for. It follows the cursor, so no rank waits
    for another. A snapshot holds it, since `iter_size` may differ after a resume.
    """

    def __init__(self, cursor: BatchCursor, first: int) -> None:
        self._cursor = cursor
        self._known = first, 0  # a count, and the round that began with it

    @property
    def done(self) -> int:
        """Before the present pass."""
        cursor = self._cursor
        return self.save() + cursor.slot // cursor.parts

    def save(self) -> int:
        cursor, (count, rounds) = self._cursor, self._known
        in_a_round = cursor.round_size // cursor.parts
        return count + (cursor.rounds - rounds) * in_a_round

    def load(self, saved: int) -> None:
        self._known = saved, self._cursor.rounds

    def resume_unsaved(self) -> None:
        """The forks' users write the count into the prototxt before they resume."""
        if first := self._known[0]:
            self.load(first)
