"""What a layer says about itself so that any number of ranks give one process's result.

net/sharding derives the rest: how tests are split, what passes from rank to rank, and what a
snapshot holds.
"""

import enum
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from mpicaffe.core.blob import Blob


class Needs(enum.Flag):
    NOTHING = 0
    # It draws its own data, and does not know which of the job's batches are this rank's.
    DEALING = enum.auto()
    # Its result may depend on the batches before. Its LayerState says whether it does.
    EARLIER_BATCHES = enum.auto()
    # It divides by a count of its labels, which it takes with `labels.count_labels`.
    LABEL_COUNTS = enum.auto()
    # Its passes call `context.communicator`, so all ranks must be in it at once.
    OTHER_RANKS = enum.auto()
    # In training its forward rewrites its learned parameters, so ranks cannot share one copy.
    OWN_WEIGHTS = enum.auto()
    # Its result depends on where a batch ends, so `global_batch` must not change `batch_size`.
    WHOLE_BATCH = enum.auto()


class LayerState:
    """What a layer keeps from one batch to the next. Values are what `json` can write."""

    is_needed = False  # whether a batch has been seen to depend on earlier ones
    # Whether only running the layer shows that. Otherwise `foresee` does, before each batch.
    is_opaque = False
    changes_in_backward = False

    @property
    def may_change_in_backward(self) -> bool:
        """Asked of an opaque state, before it has been watched."""
        return True

    def start(self) -> None:
        """Called before the first pass, when a script has done setting the layer up."""

    def foresee(self, bottom: Sequence[Blob]) -> None:
        """Set `is_needed` if this batch goes on from the last."""

    def forbid(self, bottom: Sequence[Blob]) -> None:
        """Refuse this batch if it goes on from the last, without making a device's host wait."""

    def running(self, part: str) -> AbstractContextManager[object]:
        """Surrounds each "forward" and "backward"."""
        return nullcontext()

    def watching(self) -> AbstractContextManager[object]:
        return nullcontext()

    def review(self, part: str) -> None:
        """Set `is_needed` if the passes that were watched since the last call show it."""

    def hand_over(self) -> Any:
        """All that the same layer on another rank needs for the next batch."""
        return self.save()

    def take_over(self, handed: Any) -> None:
        self.load(handed)

    def save(self) -> Any:
        """For a snapshot."""

    def load(self, saved: Any) -> str | None:
        """Returns why the layer is not as it was, unless it is."""
        return None

    def resume_unsaved(self) -> None:
        """In place of `load`, if the snapshot has nothing for the layer."""
