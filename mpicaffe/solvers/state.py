"""The parts of a solver that a snapshot saves and restores."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from mpicaffe.formats.schema import SolverParameter
from mpicaffe.net import Net
from mpicaffe.solvers.clipping import Clipper
from mpicaffe.solvers.schedule import Schedule

if TYPE_CHECKING:
    from mpicaffe.engines.cuda.update import LossScale


@dataclass
class TrainingState:
    """Shared by a solver and its snapshots, which thus need no reference back to the solver."""

    param: SolverParameter
    nets: list[Net]  # the training net, then the test nets
    schedule: Schedule
    clipper: Clipper
    loss_scale: "LossScale | None" = None
    iteration: int = 0

    @property
    def net(self) -> Net:
        return self.nets[0]
