"""What a net needs to know about the process that runs it."""

from dataclasses import dataclass, field

from mpicaffe.core.peers import Peers
from mpicaffe.core.trace import Trace
from mpicaffe.engines.base import Engine


@dataclass(frozen=True)
class Context:
    engine: Engine
    seed: int  # the same on all ranks
    rank: int = 0
    ranks: int = 1
    # False promises that only a net's inputs, outputs and parameters are read between passes.
    # Its other blobs then share memory.
    keep_blobs: bool = True
    trace: Trace = field(default_factory=Trace)
    # A script may run the test nets by hand: each is whole on every rank, and has a backward pass.
    scripted: bool = False
    peers: Peers = field(default_factory=Peers)
    sync_batch_norm: bool = False  # whether BatchNorm's statistics cover all ranks
