"""What a net needs to know about the process that runs it."""

from dataclasses import dataclass

from mpicaffe.engines.base import Engine


@dataclass(frozen=True)
class Context:
    engine: Engine
    seed: int  # the same on all ranks
    rank: int = 0
    ranks: int = 1
