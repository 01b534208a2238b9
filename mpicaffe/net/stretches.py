"""Runs of steps that, once shapes and addresses have settled, only play back their kernel calls.

The Python between two kernels finds the caches emptied, and no second thread can help with it.
A tape is played only if every storage that its steps use, and the arena, are as they were when it
was recorded. It then leaves them as the steps would have.
"""

import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from mpicaffe.core.arena import Arena
from mpicaffe.core.storage import Storage
from mpicaffe.engines.tape import Calls, recording
from mpicaffe.net.steps import Step

_MOST_BACKWARD_TAPES = 4  # under `iter_size`, the first, middle and last passes differ

Action = Callable[[Step], None]
Player = Callable[[Step, Calls], None]


@dataclass
class _Tape:
    calls: list[tuple[Step, Calls]]
    outcome: list[Callable[[], None]]  # each puts a storage, or the arena, as it was afterwards
    start: object  # keeps alive the arrays whose ids the tape is filed under


class Stretch:
    """This base class runs its steps afresh each time.

    Both passes `run` each step, or `play` its calls instead.
    """

    def __init__(self, steps: Iterable[Step]) -> None:
        self.steps = list(steps)

    def forward(self, run: Action, play: Player) -> None:
        for step in self.steps:
            run(step)

    def backward(self, run: Action, play: Player, after: Action | None) -> None:
        """`after` follows each step either way. `run` may depend on whether there is one."""
        for step in reversed(self.steps):
            run(step)
            if after:
                after(step)

    def forget(self) -> None:
        """For when its steps have been run or reshaped by another way."""


class TapedStretch(Stretch):
    def __init__(self, steps: Iterable[Step], arena: Arena) -> None:
        super().__init__(steps)
        self._arena = arena
        self._values = list(dict.fromkeys(_storages(self.steps, gradients=False)))
        self._all = list(dict.fromkeys(_storages(self.steps, gradients=True)))
        self.forget()

    def forget(self) -> None:
        self._last_start: Hashable = None
        self._forward: _Tape | None = None
        self._backward: dict[Hashable, _Tape] = {}

    def forward(self, run: Action, play: Player) -> None:
        start = self._whereabouts(self._values)
        if start != self._last_start:
            self.forget()  # backward's tapes too, since they hold what forward left for them
            super().forward(run, play)
            self._last_start = start
        elif self._forward:
            _play(self._forward, play, None)
        else:
            self._forward = self._record(self.steps, self._values, run, None)

    def backward(self, run: Action, play: Player, after: Action | None) -> None:
        start = after is None, self._whereabouts(self._all)
        if tape := self._backward.get(start):
            _play(tape, play, after)
        elif self._forward and len(self._backward) < _MOST_BACKWARD_TAPES:
            self._backward[start] = self._record(self.steps[::-1], self._all, run, after)
        else:
            super().backward(run, play, after)

    def _whereabouts(self, storages: list[Storage]) -> Hashable:
        return self._arena.whereabouts, *[storage.whereabouts for storage in storages]

    def _record(
        self, steps: list[Step], storages: list[Storage], run: Action, after: Action | None
    ) -> _Tape:
        holders: list[Arena | Storage] = [self._arena, *storages]
        before = [holder.whereabouts for holder in holders]
        tape = _Tape([(step, []) for step in steps], [], [each.bookmark() for each in holders])
        for step, calls in tape.calls:
            with recording(calls):
                run(step)
            if after:
                after(step)
        pairs = zip(holders, before, strict=True)
        tape.outcome = [holder.bookmark() for holder, was in pairs if holder.whereabouts != was]
        return tape


def plan_stretches(steps: Sequence[Step], arena: Arena) -> list[Stretch]:
    runs = itertools.groupby(steps, _is_taped)
    return [TapedStretch(run, arena) if is_taped else Stretch(run) for is_taped, run in runs]


def _is_taped(step: Step) -> bool:
    return not step.losses and all(each.is_taped for each in (step, *step.before_backward))


def _play(tape: _Tape, play: Player, after: Action | None) -> None:
    for restore in tape.outcome:
        restore()
    for step, calls in tape.calls:
        play(step, calls)
        if after:
            after(step)


def _storages(steps: list[Step], *, gradients: bool) -> Iterator[Storage]:
    repeated = [earlier for step in steps for earlier in step.before_backward] * gradients
    for node in (node for step in (*steps, *repeated) for node in step.nodes):
        yield from node.layer.own_storages()
        for blob in (*node.bottom, *node.top, *node.layer.blobs):
            yield from (blob.values, blob.grads)[: 1 + gradients]
