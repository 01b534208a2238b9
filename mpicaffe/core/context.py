"""What a net needs to know about the process that runs it."""

import enum
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Final

import numpy as np

from mpicaffe.core.communicator import Communicator, Transport
from mpicaffe.core.trace import Trace
from mpicaffe.engines.base import Engine


class Everything(enum.Enum):
    """Every blob with its diff, and the parameters' diffs after an update, as in Caffe."""

    EVERYTHING = enum.auto()


EVERYTHING: Final = Everything.EVERYTHING


@dataclass(frozen=True)
class Context:
    engine: Engine
    seed: int  # the same on all ranks
    rank: int = 0
    ranks: int = 1
    # The blobs whose values the caller reads between passes, besides a net's inputs, outputs and
    # parameters. The others share memory, or are never made.
    visible: Collection[str] | Everything = EVERYTHING
    trace: Trace = field(default_factory=Trace)
    # A script may run the test nets by hand: each is whole on every rank, and has a backward pass.
    scripted: bool = False
    # The job's, also in a script's test net, whose `ranks` is 1.
    communicator: Communicator = field(default_factory=Communicator)
    transport: Transport | None = None  # between the ranks' GPUs
    wire_dtype: str | None = None  # "bfloat16" rounds gradients on their way between ranks
    sync_batch_norm: bool = False  # whether BatchNorm's statistics cover all ranks
    resumed_weights: str = ""  # the file that a solver is about to resume, as a sign of its fork

    def broadcast_array(self, array: np.ndarray) -> None:
        """Overwrite a flat array, on the host or on the device, with rank 0's."""
        if self.transport and not isinstance(array, np.ndarray):
            self.engine.activate()
            self.transport.broadcast_array(array)
        else:
            self.communicator.broadcast_array(array)
