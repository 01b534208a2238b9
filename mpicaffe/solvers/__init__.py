"""The training loop and what it is made of. Importing this package registers the solvers."""

from mpicaffe.solvers import rules
from mpicaffe.solvers.solver import Solver, create_solver, register_solver

__all__ = ["Solver", "create_solver", "register_solver", "rules"]
