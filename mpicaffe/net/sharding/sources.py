"""A data layer that draws its own batches: reading it ahead, saving it, and winding it forward."""

import secrets
import time
from collections import deque
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np

from mpicaffe.formats import plain
from mpicaffe.layers.user_code import generators
from mpicaffe.layers.user_code.rank_view import RankView
from mpicaffe.layers.user_code.source_state import WATCHED, SourceState
from mpicaffe.layers.user_code.state import ADVICE, UserState
from mpicaffe.log import log
from mpicaffe.net.node import Node

# Winding forward stops between this many seconds and twice as many: at random, so that one resume
# after another does not land on the same batches.
_LONGEST_WINDING = 300


class Source:
    def __init__(self, node: Node, state: UserState, view: RankView) -> None:
        self.node, self.state, self.view = node, state, view
        self.is_dealt: bool | None = None  # see Dealer; None until known, and in one process
        self.is_constant = False  # it always gives one batch, and so is no stream
        self.batches = 0  # that the layer has given
        self.draws = False  # whether it draws from the global generators
        self._ahead: deque[list[np.ndarray]] = deque()
        self._first_batches: list[int] = []  # digests

    def start(self) -> None:
        self.state.start()
        table = self.state.first if isinstance(self.state, SourceState) else self.state.survey()
        if any(entry.has_threads for entry in table.values()):
            generators.threaded.add(self)

    def repeats_itself(self) -> bool:
        """After `read_ahead`: whether the next batch is the same again."""
        return plain.digest(self._ahead[-1]) == plain.digest(self.read_ahead())

    def pull(self, run: Callable[[], None] | None = None) -> None:
        """Put the next batch into the tops. `run` is the net's own way to run the layer."""
        if self._ahead:
            self.set_tops(self._ahead.popleft())
        else:
            self._run(run)

    def read_ahead(self) -> list[np.ndarray]:
        self._run(None)
        self._ahead.append(self.copy_tops())
        return self._ahead[-1]

    def copy_tops(self) -> list[np.ndarray]:
        to_host = self.node.layer.engine.to_host
        return [to_host(blob.values.read()).copy() for blob in self.node.top]

    def set_tops(self, arrays: list[np.ndarray]) -> None:
        for blob, array in zip(self.node.top, arrays, strict=True):
            blob.reshape(*array.shape)
            blob.values.write()[...] = self.node.layer.engine.from_host(array)
            blob.values.publish()

    def save(self) -> dict[str, Any]:
        state = self.state.save()
        varies = len(set(self._first_batches)) > 1
        is_still = state.get("changes") == [] and not state.get("shuffles")
        if varies and is_still and not (self.draws or state["lost"]):
            state["lost"] = ["its place, which is in none of its attributes,"]
        return {
            "state": state,
            "batches": self.batches,
            "ahead": plain.encode(list(self._ahead)),
            "is_dealt": self.is_dealt,
            "is_constant": self.is_constant,
            "ranks": self.node.layer.context.ranks,
        }

    def load(self, saved: dict[str, Any]) -> str | None:
        """Returns the obstacle, if the layer cannot be put back."""
        obstacle = self.state.load(saved["state"])
        if obstacle and not self.batches and not saved["state"].get("lost"):
            self._run(None)  # it may make its helpers in its first pass
            obstacle = self.state.load(saved["state"])
        if not obstacle:
            self.batches, self._ahead = saved["batches"], deque(plain.decode(saved["ahead"]))
        return obstacle

    def wind_to(self, batches: int, cause: str) -> None:
        """Run the layer through the batches that an earlier run has used, in whole rounds."""
        log.warning(
            'The resume is not exact: the layer "%s" is run through %d batches to get back to its '
            "place, because %s; %s",
            *(self.node.name, batches, cause, ADVICE),
        )
        cursor = self.node.layer.batch_cursor
        deadline = time.monotonic() + _LONGEST_WINDING + secrets.randbelow(_LONGEST_WINDING)
        while self.batches < batches and time.monotonic() < deadline:
            self.skip_to(min(batches, self.batches + cursor.round_size))
        if self.batches < batches:
            log.warning("That takes too long; it goes on from its batch %d", self.batches)

    def skip_to(self, batches: int) -> None:
        self._ahead.clear()
        while self.batches < batches:
            self._run(None)
            self.node.layer.batch_cursor.batches += 1  # so that the job is not taken for stalled

    def _run(self, run: Callable[[], None] | None) -> None:
        node, is_watched = self.node, len(self._first_batches) < WATCHED
        before = generators.digests() if is_watched else None
        observed = isinstance(self.state, SourceState)
        with self.view.applied(), self.state.running("forward") if observed else nullcontext():
            if run:
                run()
            else:
                with node.layer.trace.span("forward", node.name):
                    if node.needs_reshape:
                        node.reshape()
                    node.layer.forward(node.bottom, node.top)
        self.batches += 1
        if is_watched:
            self.draws |= generators.digests() != before
            self._first_batches.append(plain.digest(self.copy_tops())[0])
