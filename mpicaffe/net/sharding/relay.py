"""Handing a layer's state from rank to rank in training, in the order of their batches.

Each rank runs the layer once the rank before it has, so the layer sees what it would in one
process with `iter_size` times the ranks. The rest of the net still runs side by side.
"""

from collections.abc import Callable

import numpy as np

from mpicaffe.errors import require
from mpicaffe.layers.needs import LayerState
from mpicaffe.layers.user_code.state import ADVICE
from mpicaffe.log import log
from mpicaffe.net.node import Node


class Relay:
    def __init__(self, node: Node, state: LayerState, *, feeds_loss: bool) -> None:
        self._node, self._state, self._feeds_loss = node, state, feeds_loss
        self._context, self._communicator = node.layer.context, node.layer.context.communicator
        self._last = self._context.ranks - 1
        # An opaque layer's state is handed on until the first round has shown that it has none.
        self.is_on = self._is_on_trial = state.is_opaque
        self._is_home = state.is_opaque  # whether rank 0 has the latest state, not the last rank
        self._is_holding = False  # whether the state is handed on only after backward
        self._is_needed_first = False  # whether rank 0 needs the state; it tells the others

    def forward(self, run: Callable[[], None], *, may_hold: bool) -> None:
        """`may_hold` says that backward follows, and that nothing before it waits for all ranks."""
        state, rank = self._state, self._context.rank
        if not (self.is_on or state.is_opaque):
            self._run_and_vote(run)
            if not self.is_on:
                return
        if not self.is_on:
            run()
            return
        self._bring_home()
        if rank:
            self._receive(rank - 1)
        run()
        self._is_home = False
        self._is_needed_first |= state.is_needed and rank == 0
        if self._is_needed_first:
            self._count_apart()
        wanted = state.may_change_in_backward if self._is_on_trial else state.changes_in_backward
        self._is_holding = may_hold and wanted and self._node.layer.needs_backward
        if not self._is_holding:
            self._pass_on()

    def after_backward(self) -> None:
        require(
            self._is_holding or not self._state.changes_in_backward,
            "its backward changes what its next forward reads, so the ranks would have to take "
            "turns, which they cannot in a script's own passes, or in a net that counts labels or "
            f"takes statistics over all ranks; train in one process, or {ADVICE}",
        )
        if self._is_holding:
            self._is_holding = False
            self._pass_on()

    def end_round(self) -> None:
        state = self._state
        if self.is_on:
            self._bring_home()
            self._communicator.flush()
        if self._is_on_trial:
            found = self._communicator.all_gather((state.is_needed, state.changes_in_backward))
            state.is_needed, state.changes_in_backward = map(any, zip(*found, strict=True))
            self.is_on, self._is_on_trial = state.is_needed, False
            if self.is_on:
                self._is_needed_first = True
                self._announce()

    def _run_and_vote(self, run: Callable[[], None]) -> None:
        """The ranks' votes travel while the layer runs. If one needs state, the run is undone."""
        state = self._state
        state.foresee(self._node.bottom)
        votes = np.array([float(state.is_needed)])
        wait, before = self._communicator.begin_all_reduce(votes), state.hand_over()
        run()
        wait()
        if votes[0]:
            state.take_over(before)
            self.is_on = self._is_needed_first = state.is_needed = True
            self._announce()

    def _announce(self) -> None:
        log.info(
            'The layer "%s" keeps state between batches, so the ranks run it in turn, as one '
            "process with iter_size %d would",
            *(self._node.name, self._node.layer.batch_cursor.round_size),
        )

    def _count_apart(self) -> None:
        """Stop pooling label counts: one process divides each batch's loss by its own."""
        cursor = self._node.layer.batch_cursor
        if self._feeds_loss and cursor.pools_counts:
            require(
                not cursor.has_pooled,
                "it keeps state between batches, which the ranks must know before a layer with "
                "ignore_label runs; move it above those in the prototxt",
            )
            cursor.pools_counts = False

    def _bring_home(self) -> None:
        if not self._is_home:
            if self._context.rank == self._last:
                self._send(0)
            elif self._context.rank == 0:
                self._receive(self._last)
        self._is_home = True

    def _pass_on(self) -> None:
        if self._context.rank < self._last:
            self._send(self._context.rank + 1)

    def _send(self, rank: int) -> None:
        handed = self._state.hand_over() if self._state.is_needed else None
        self._communicator.send((handed, self._is_needed_first), rank, self._node.layer.index)

    def _receive(self, rank: int) -> None:
        handed, self._is_needed_first = self._communicator.receive(rank, self._node.layer.index)
        if handed is not None:
            self._state.is_needed = True
            self._state.take_over(handed)
