"""Runs of steps as CUDA graphs, once their shapes have settled.

A graph ends where the host has work to do: at a layer that cannot be captured, or to sum a bucket.
Under `iter_size`, an iteration's first, middle and last passes differ, and each has a recording.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, cast

from mpicaffe.core.parameters import Span
from mpicaffe.core.pool import Pool
from mpicaffe.core.storage import Storage
from mpicaffe.engines.layout import Format
from mpicaffe.errors import UserError
from mpicaffe.log import log
from mpicaffe.net.net import Net
from mpicaffe.net.plan import Step
from mpicaffe.net.run.eager import OnFinal

if TYPE_CHECKING:
    from mpicaffe.engines.cuda import CudaEngine

_ALIKE_BEFORE_RECORDING = 3  # passes; by then the pools have all the memory they need
_MOST_RECORDINGS = 8  # of a kind; steps whose shapes keep changing are better off without
_UNRECORDED_BEFORE_WARNING = 20  # passes of a kind, in a row

Kind = tuple[bool, bool]  # of a pass: whether it is its iteration's first, and its last
# Where storages hold their values. A graph reads and writes them without telling the storages.
_Formats = list[tuple[Storage, tuple[Format, ...]]]


class Segment:
    """Consecutive steps, which this base class runs one by one."""

    def __init__(self, net: Net, steps: Sequence[Step]) -> None:
        self._net, self.steps = net, steps

    def forward(self, kind: Kind) -> list[Any]:
        """Returns the weighted losses, which may be read once backward has been called."""
        return self._net.runner.forward_steps(self.steps)

    def backward(self, kind: Kind, on_final: OnFinal | None) -> None:
        self._net.runner.backward_steps(self.steps, on_final)


@dataclass
class _Recording:
    recorder: Any  # owns memory that the graphs use
    buffers: list[Any]  # of the pool, which drops some when a test net's shapes change
    forward: Any = None  # the last segment has none, as its first piece begins with forward
    pieces: list[tuple[Any, list[Span]]] = field(default_factory=list)  # and what each finishes
    losses: list[Any] = field(default_factory=list)
    after_forward: _Formats = field(default_factory=list)
    after_backward: _Formats = field(default_factory=list)


class GraphSegment(Segment):
    """It has a pool to itself, and what it shares with other segments never changes its memory.
    So it is replayed or run step by step, whatever the others do.
    """

    def __init__(
        self,
        net: Net,
        steps: Sequence[Step],
        pool: Pool,
        ends_bucket: Callable[[Span], bool],
        *,
        is_last: bool,
    ) -> None:
        super().__init__(net, steps)
        self._pool, self._ends_bucket, self._is_last = pool, ends_bucket, is_last
        self._engine = cast("CudaEngine", net.context.engine)
        self._nodes = [node for step in steps for node in step.nodes]
        blobs = [blob for step in steps for blob in step.blobs]
        parameters = [blob for node in self._nodes for blob in node.layer.blobs]
        self._all = _unique(s for blob in (*blobs, *parameters) for s in (blob.values, blob.grads))
        is_read_first: dict[Storage, bool] = {}
        for step in steps:
            for blob in (*step.reads, *step.writes):
                is_read_first.setdefault(blob.values, blob in step.reads)
        self._inputs = [storage for storage, is_read in is_read_first.items() if is_read]
        self._values = [storage for storage in is_read_first if not storage.pool]
        self._gradients = _unique(blob.grads for blob in blobs if not blob.grads.pool)
        self._learned = _unique(blob.grads for blob in parameters)
        # What backward reads, and later segments may have written since forward.
        needed = [blob.values for step in steps for blob in step.saved]
        needed += [blob.grads for step in steps if step.needs_backward for blob in step.writes]
        self._backward_inputs = _unique(storage for storage in needed if not storage.pool)

        self._recordings: dict[Kind, _Recording] = {}
        self._before_backward: dict[Kind, _Formats] = {}
        self._recorded: Counter[Kind] = Counter()
        self._alike: Counter[Kind] = Counter()  # passes in a row that a graph could have made
        self._unrecorded: Counter[Kind] = Counter()  # passes in a row
        self._placements: list[Hashable] = []
        self._forwards, self._host_visits, self._has_failed = net.forwards, 0, False

    @property
    def is_recorded(self) -> bool:
        return bool(self._recordings)

    def forward(self, kind: Kind) -> list[Any]:
        self._watch_for_change()
        for node in self._nodes:
            node.layer.before_replay(node.top)
        wanted = kind not in self._recordings and self._recorded[kind] < _MOST_RECORDINGS
        if wanted and not self._has_failed and self._alike[kind] >= _ALIKE_BEFORE_RECORDING:
            self._record(kind)
        if not (recording := self._recordings.get(kind)):
            visits = self._engine.host_visits
            losses = super().forward(kind)
            self._host_visits = self._engine.host_visits - visits
            return losses
        _restore(recording.after_forward)
        if recording.forward:
            with self._net.context.trace.span("replay", "forward"):
                recording.forward.launch()
        return recording.losses

    def backward(self, kind: Kind, on_final: OnFinal | None) -> None:
        if not (recording := self._recordings.get(kind)):
            self._run_backward(kind, on_final)
            return
        for storage, formats in self._before_backward.get(kind, ()):
            for form in formats:
                storage.read(*form)
        _restore(recording.after_backward)
        name = "backward" if recording.forward else "forward and backward"
        with self._net.context.trace.span("replay", name):
            for graph, spans in recording.pieces:
                graph.launch()
                for span in spans:
                    assert on_final is not None
                    on_final(span)

    def _run_backward(self, kind: Kind, on_final: OnFinal | None) -> None:
        if not self._is_last:
            for storage in self._backward_inputs:
                if storage.is_mirrored or storage.is_cleared:
                    storage.read()
            self._before_backward[kind] = _formats([*self._backward_inputs, *self._learned])
        visits = self._engine.host_visits - self._host_visits
        super().backward(kind, on_final)
        self._alike[kind] = self._alike[kind] + 1 if self._engine.host_visits == visits else 0
        self._unrecorded[kind] += 1
        if self._unrecorded[kind] == _UNRECORDED_BEFORE_WARNING and not self._has_failed:
            is_steady = self._engine.host_visits == visits
            self._warn("its shapes keep changing" if is_steady else "it waits for the host")

    def _warn(self, reason: str) -> None:
        first, last = self._nodes[0].name, self._nodes[-1].name
        log.warning('Going on without a CUDA graph from "%s" to "%s": %s', first, last, reason)

    def _watch_for_change(self) -> None:
        """Drop the recordings after a pass that was not ours, or if they would miss a value."""
        is_disturbed = self._net.forwards != self._forwards
        if self._engine.is_mirrored:
            for storage in (*self._values, *self._gradients):
                if storage.is_mirrored and storage in (*self._inputs, *self._gradients):
                    storage.modify()  # uploads what a user's code has written
                elif storage.is_mirrored:
                    storage.clear()
            is_disturbed |= any(storage.is_mirrored for storage in self._all)
        placements = [storage.placement for storage in self._inputs]
        if is_disturbed or placements != self._placements:
            self._recordings.clear()
            self._alike.clear()
        self._placements, self._forwards = placements, self._net.forwards + 1

    def _record(self, kind: Kind) -> None:
        """Nothing runs meanwhile, so after a failure the pass can start afresh."""
        recording = _Recording(self._engine.recorder(), list(self._pool.buffers.values()))
        self._recorded[kind] += 1
        before = _formats([*self._values, *self._gradients, *self._learned])
        try:
            self._capture(recording, kind)
        except (RuntimeError, UserError, MemoryError) as error:
            recording.recorder.abandon()
            self._warn(f"it cannot be recorded: {error}")
            self._has_failed = True
            for storage in self._all:
                storage.release()
        else:
            count = len(recording.pieces) + bool(recording.forward)
            log.info("Replaying forward and backward as %d CUDA graph(s)", count)
            self._recordings[kind], self._unrecorded[kind] = recording, 0
        _restore(before)

    def _capture(self, recording: _Recording, kind: Kind) -> None:
        recorder, spans = recording.recorder, self._net.space.spans
        finished: list[Span] = []
        own = (spans[node.layer.index] for node in self._nodes if node.layer.index in spans)
        final = next(own, None)

        def note(span: Span) -> None:
            finished.append(span)
            if span is not final and self._ends_bucket(span):
                recording.pieces.append((recorder.stop(), finished.copy()))
                finished.clear()
                recorder.start()

        recorder.start()
        losses = super().forward(kind)
        recording.losses = [sum(losses[1:], losses[0])] if losses else []
        recording.after_forward = _formats(self._values)
        if self._is_last:
            self._net.begin_backward()
        else:
            recording.forward = recorder.stop()
            _restore(self._before_backward[kind])
            recorder.start()
        super().backward(kind, note if kind[1] else None)
        recording.pieces.append((recorder.stop(), finished))
        recording.after_backward = _formats([*self._gradients, *self._learned])


def _unique(storages: Iterable[Storage]) -> list[Storage]:
    return list(dict.fromkeys(storages))


def _formats(storages: Iterable[Storage]) -> _Formats:
    return [(storage, storage.formats) for storage in storages]


def _restore(formats: _Formats) -> None:
    for storage, held in formats:
        storage.clear()  # which outdates a copy on the host
        storage.formats = held
