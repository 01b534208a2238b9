"""Whole passes in which inner blobs share memory, and their replay for a script that asks.

A storage that has a pool is lost after a pass. A replay leaves the net as if the pass had kept it.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

import numpy as np

from mpicaffe.core.arena import Arena
from mpicaffe.core.storage import Storage
from mpicaffe.errors import require
from mpicaffe.net import Net
from mpicaffe.net.plan import Step
from mpicaffe.net.run.eager import OnFinal, Runner
from mpicaffe.pycaffe.lean.demand import Demand
from mpicaffe.pycaffe.lean.plans import LeanPlans
from mpicaffe.pycaffe.lean.recording import Recording
from mpicaffe.pycaffe.passes import Passes

_MOST_LEAN_REPLAYS = 3  # of one pass, for one blob each; the next makes all blobs


def create_passes(net: Net, *, is_solvers: bool) -> Passes:
    if net.is_fused and not net.context.engine.on_device:
        return LeanPasses(net, is_solvers=is_solvers)
    return Passes(net)


class LeanPasses(Passes):
    def __init__(self, net: Net, *, is_solvers: bool) -> None:
        super().__init__(net)
        self.plans, self.demand = LeanPlans(net, self._parts), Demand()
        self._blobs = list(dict.fromkeys(self._tops))
        replayed = (step for step in net.steps if step not in self.plans.recorded)
        self._weighted = dict.fromkeys(n.layer for s in replayed for n in s.nodes if n.layer.blobs)
        self._is_solvers, self._copies = is_solvers, Arena(net.context.engine)
        # A user's layer may look at any blob, and find there what the pass before has left.
        first = next((index for index, node in enumerate(net.nodes) if node.bottom), 0)
        self._needs_last_pass = not all(node.layer.is_built_in for node in net.nodes[first:])
        self._pays: bool | None = None  # not known at these shapes
        self._held = 0  # parameters whose arrays the script had when that was worked out
        self._pooled: set[Storage] = set()
        self._stale: set[Storage] = set()  # pooled ones that may still hold memory
        self._recordings: list[Recording] = []  # of the passes whose results are lost, in order
        self._lean_replays = 0
        self._step: Step | None = None  # that a lean pass is at

    def show(self, storage: Storage) -> Storage:
        """Give the storage what it would hold in Caffe."""
        self.demand.note(storage)
        if storage not in self._pooled:
            return storage
        require(
            not (self._step and self._step.head.layer.is_built_in),
            "an inner blob cannot be read while the net runs, as from a thread or a signal "
            "handler; read it in a hook or a callback",
        )
        is_simple = storage in self.plans.values and storage not in self.plans.skipped
        # Beyond the point where a pass has failed, the blobs show the pass before it.
        is_over = not self._step and self._recordings[-1].forward_stop == len(self.net.nodes)
        if is_simple and is_over and self._lean_replays < _MOST_LEAN_REPLAYS:
            self._replay_for(storage)
        else:
            self._replay_all()
        return storage

    def backward(self, first: int, last: int) -> None:
        self._keep_everything()
        super().backward(first, last)

    def forward_steps(self, steps: Iterable[Step]) -> list[Any]:
        by_hand = self._by_hand is not None
        trains = self.net.sharding.is_in_round and not by_hand
        if not self._is_whole(steps) or self._step or self.net.debug_info:
            self._keep_everything()
            return super().forward_steps(steps)
        wanted = self.demand.wanted()
        is_lean = not self.demand.is_for_everything and self.plans.skipped.isdisjoint(wanted)
        self.demand.passes += 1
        if not (is_lean and self._does_pay()):
            self._replay_all()
            return Runner.forward_steps(self, self._full_forward(by_hand))
        self._pool((self.plans.values | self.plans.grads if trains else self.plans.values) - wanted)
        recording = Recording(self.net, self._blobs, self._copies, by_hand=by_hand)
        self._recordings.append(recording)
        self._lean_replays = 0
        try:
            with self._stepping():
                return Runner.forward_steps(self, self._lean_forward(recording, trains))
        finally:
            recording.shapes = [blob.shape for blob in self._blobs]
            if not trains:
                self._forget_earlier_passes(trains, recording.forward_stop)

    def backward_steps(self, steps: Sequence[Step], on_final: OnFinal | None = None) -> None:
        if not self._recordings:
            super().backward_steps(steps, on_final)
            return
        recording, plans = self._recordings[-1], self.plans
        given = (b for b in self._blobs if b.grads.exposed and b.grads not in plans.grads)
        recording.keep_grads(None, given)
        recording.has_backward = True
        with self._stepping():
            for step in reversed(plans.training):
                self._step = step
                Runner.backward_steps(self, [step], on_final)
                if not self._recordings:  # its layer has asked for a blob
                    rest = [each for each in steps if _start(each) < _start(step)]
                    self._step = None
                    super().backward_steps(rest, on_final)
                    return
                if step.needs_backward and step in plans.recorded:
                    recording.keep_grads(step, step.reads)
                recording.backward_stop = _start(step)
        self._forget_earlier_passes(trains=True)

    def forward_step(self, step: Step) -> None:
        is_as_before = self._step is step and self._ran.get(step.head) is step
        if not is_as_before or step in self.plans.recorded or step.routine.needs_reshape:
            super().forward_step(step)
            return
        with self._trace.span("forward", step.head.name):
            step.forward()

    def backward_step(self, step: Step) -> None:
        (Runner if self._step is step else Passes).backward_step(self, step)

    def _reshape(self, step: Step) -> None:
        super()._reshape(step)
        # Once lean, always lean: with images of many sizes, each change would cost a replay.
        self._pays = self._pays or None

    def _is_whole(self, steps: Iterable[Step]) -> bool:
        is_cut = self._by_hand not in (None, range(len(self.net.nodes)))
        return steps is self.net.steps and not (is_cut or self.hooks)

    def _does_pay(self) -> bool:
        if self.plans.repeated:
            return True
        blobs = (blob for layer in self._weighted for blob in layer.blobs)
        held = sum(blob.values.is_held for blob in blobs if blob.values.exposed)
        if self._pays is None or held != self._held:
            self._held, trains = held, self._is_solvers and not self.net.cursor.is_test
            self._pays = self.plans.saves_memory(
                trains=trains,
                is_solvers=self._is_solvers,
                recordings=1 + (trains and self._needs_last_pass),
            )
        return self._pays

    def _full_forward(self, by_hand: bool) -> list[Step]:
        steps: list[Step] = []
        for step in self.net.steps:
            steps += self._parts[step] if by_hand and step.needs_backward else [step]
            if step in self.plans.repeated:
                steps.append(self.plans.repeated[step])
        return steps

    def _lean_forward(self, recording: Recording, trains: bool) -> Iterator[Step]:
        """Records around each step that the caller runs."""
        plans, has_begun = self.plans, False
        for step in plans.training if trains else plans.forward[recording.by_hand]:
            self._step = step
            if self._needs_last_pass:  # a user's layer may also change a later layer's weights
                recording.keep_weights(n.layer for n in step.nodes if n.layer in self._weighted)
            elif step.reads and not has_begun:
                has_begun = True
                if trains:  # their copies make room; without backward, their mementos serve again
                    self._forget_earlier_passes(trains)
                recording.keep_weights(self._weighted)
                self._forget_earlier_passes(trains)
            yield step
            if not self._recordings:  # its layer has asked for a blob
                self._step = None
                yield from (s for s in self._full_forward(recording.by_hand) if _after(s, step))
                return
            if step in plans.recorded:
                recording.keep_values(step)
            recording.forward_stop = _stop(step)

    @contextmanager
    def _stepping(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self._stale |= self._pooled
            raise
        finally:
            self._step = None

    def _pool(self, storages: set[Storage]) -> None:
        for storage in storages - self._pooled:
            storage.pool, storage.exposed = self.net.pool, False
            self._stale.add(storage)
            self._pooled.add(storage)

    def _forget_earlier_passes(self, trains: bool, stop: float = math.inf) -> None:
        """While no pooled storage is in use. A forward pass leaves the diffs as they were, and
        if it has failed, the blobs from its `stop` on.
        """
        earlier = [] if trains else self._recordings[:-1]
        self._recordings[:-1] = [r for r in earlier if r.has_backward or r.forward_stop > stop]
        while self._stale:
            self._stale.pop().release()

    def _keep_everything(self) -> None:
        """For passes that begin or end anywhere, or have hooks."""
        self.demand.note_everything()
        self._replay_all()

    @contextmanager
    def _unpooling(self, storages: set[Storage]) -> Iterator[None]:
        """Around the replay that fills them. If that is interrupted, they still count as lost."""
        try:
            for storage in storages:
                storage.leave_pool()
                self._pooled.remove(storage)
                self._stale.discard(storage)
            yield
        except BaseException:
            self._pool(storages)
            raise

    def _replay_for(self, storage: Storage) -> None:
        """Forward alone, in little memory."""
        recording, wanted = self._recordings[-1], set(self._pooled)
        self._lean_replays += 1
        with self._unpooling({storage}):
            self._replay(recording, self.plans.forward[recording.by_hand], wanted, backward=False)

    def _replay_all(self) -> None:
        if not self._pooled and not self._recordings:
            return
        with self._unpooling(wanted := set(self._pooled)):
            cast(Arena, self.net.pool).shrink()
            self._replay_recordings(wanted)
        self._recordings = []  # which frees their copies
        self._copies.shrink()

    def _replay_recordings(self, wanted: set[Storage]) -> None:
        for recording in self._recordings:
            steps = self._full_forward(recording.by_hand)
            self._replay(recording, steps, wanted, backward=recording.has_backward)

    def _replay(
        self, recording: Recording, steps: Sequence[Step], wanted: set[Storage], *, backward: bool
    ) -> None:
        recorded = self.plans.recorded
        steps = [step for step in steps if _start(step) < recording.forward_stop]
        with recording.staged(wanted), self._unobserved(), np.errstate(all="ignore"):
            for step in steps:
                if step in recorded:
                    recording.restore_values(step)
                    continue
                if any(map(self._tops_changed, step.nodes)):
                    step.head.shaped_for = None
                Passes.forward_step(self, step)
                for storage in step.freed_after_forward:
                    storage.release()
            if not backward:
                return
            for blob in recording.loss_weights:
                blob.grads.clear()
            recording.restore_grads(None)
            for step in reversed([s for s in steps if _start(s) >= recording.backward_stop]):
                for blob in step.losses:
                    blob.grads.modify()[...] += recording.loss_weights[blob]
                if step in recorded:
                    recording.restore_grads(step)
                elif step.needs_backward:
                    step.backward()

    @contextmanager
    def _unobserved(self) -> Iterator[None]:
        before = self.hooks, self._by_hand
        self.hooks, self._by_hand = {}, None
        try:
            yield
        finally:
            self.hooks, self._by_hand = before


def _start(step: Step) -> int:
    return step.head.layer.index


def _stop(step: Step) -> int:
    return step.nodes[-1].layer.index + 1


def _after(step: Step, other: Step) -> bool:
    return _start(step) >= _stop(other)
