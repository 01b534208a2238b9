"""The unit of a plan: one layer or a fused chain, and what it does to which blobs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

from mpicaffe.core.blob import Blob
from mpicaffe.core.storage import Storage
from mpicaffe.layers.base import Blobs
from mpicaffe.net.node import Node
from mpicaffe.net.plan.routines import Routine


@dataclass(frozen=True, eq=False)
class Step:
    routine: Routine
    nodes: Sequence[Node]
    head: Node  # the first of them
    needs_backward: bool
    reads: Blobs
    writes: Blobs
    saved: Blobs  # those of `bottom` and `top` whose values its backward needs
    # What the routine is given: `reads` and `writes`, or private copies of some.
    bottom: Blobs
    top: Blobs
    # What goes back to the pool, as this step is the last to use it.
    freed_after_forward: Sequence[Storage] = ()
    freed_after_backward: Sequence[Storage] = ()
    recomputed: Sequence["Step"] = ()  # earlier steps whose freed tops its backward needs

    @classmethod
    def of(cls, routine: Routine) -> "Step":
        head, reads, writes = routine.head, routine.reads, routine.writes
        learns = head.layer.needs_backward
        saved = list(chain(*routine.saves.select(reads, writes))) if learns else []
        return cls(routine, routine.nodes, head, learns, reads, writes, saved, reads, writes)

    @cached_property
    def losses(self) -> Blobs:
        pairs = zip(self.writes, self.nodes[-1].loss_weights, strict=True)
        return [blob for blob, weight in pairs if weight]

    @cached_property
    def blobs(self) -> Blobs:
        given = (*self.reads, *self.writes, *self.bottom, *self.top)
        return list(dict.fromkeys((*given, *self.routine.temporaries)))

    @property
    def implementation(self) -> str:
        return self.routine.implementation

    def forward(self) -> None:
        if self.bottom is self.reads and self.top is self.writes:
            self.routine.forward(self.bottom, self.top)
            return
        inputs, outputs = _copies(self.reads, self.bottom), _copies(self.writes, self.top)
        for blob, copy in inputs:
            if copy.values.pool is blob.values.pool:  # it is about to be overwritten
                copy.values.take_over(blob.values, blob.layout)
            else:
                _assign(copy, blob)
        self.routine.forward(self.bottom, self.top)
        for blob, copy in outputs:
            if blob.shape != copy.shape:  # the size of a result may depend on the values
                blob.reshape_like(copy)
            _assign(blob, copy)

    def backward(self) -> None:
        for earlier in self.recomputed:
            if earlier.top[0].values.is_cleared:
                earlier.routine.recompute(earlier.bottom, earlier.top)
        self.routine.backward(self.top, self.bottom)


def _copies(blobs: Blobs, given: Blobs) -> list[tuple[Blob, Blob]]:
    """The blobs that have a private copy, each with that copy in the same shape."""
    pairs = [(blob, copy) for blob, copy in zip(blobs, given, strict=True) if copy is not blob]
    for blob, copy in pairs:
        if copy.shape != blob.shape:
            copy.reshape_like(blob)
    return pairs


def _assign(target: Blob, source: Blob) -> None:
    form = next(iter(source.values.formats), source.format)
    target.values.copy_from(source.values, *form)
