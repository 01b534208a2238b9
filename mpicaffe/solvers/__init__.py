"""The training loop and what it is made of."""

from mpicaffe.solvers.solver import Solver

__all__ = ["Solver"]
