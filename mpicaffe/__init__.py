"""A data-parallel trainer for Caffe models, over MPI.

The names in `__all__` are public, as far as their docstrings say. All submodules are private.
"""

import sys
from collections.abc import Sequence

from mpicaffe.core.blob import Blob
from mpicaffe.errors import UserError
from mpicaffe.layers.base import Layer, register_layer
from mpicaffe.layers.fillers import register_filler
from mpicaffe.solvers import Solver, register_solver

__version__ = "0.1.0"
__all__ = [
    "Blob",
    "Layer",
    "Solver",
    "UserError",
    "__version__",
    "main",
    "register_filler",
    "register_layer",
    "register_solver",
]


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line on `argv`, or on the process's arguments. Returns the exit status."""
    from mpicaffe.cli.main import run

    return run(sys.argv[1:] if argv is None else argv)
