"""A data-parallel trainer for Caffe models, over MPI. `import mpicaffe as caffe` gives pycaffe.

The names in `__all__` are public, as far as their docstrings say. All other modules are private.
"""

# ruff: noqa: F405
import importlib
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from mpicaffe import forks as _forks  # noqa: F401
from mpicaffe.core.blob import Blob
from mpicaffe.errors import UserError
from mpicaffe.formats.added_fields import register_fields
from mpicaffe.layers.base import register_layer
from mpicaffe.layers.fillers import register_filler
from mpicaffe.layers.python import Layer
from mpicaffe.layers.python_modules import find_fork_module as _find_fork_module
from mpicaffe.log import reserve_standard_descriptors as _reserve_standard_descriptors
from mpicaffe.optim.schedule import register_lr_policy
from mpicaffe.optim.user_rules import UserSolver as Solver
from mpicaffe.optim.user_rules import register_solver
from mpicaffe.parallel import launchers as _launchers

__version__ = "0.1.0"
__all__ = [
    "NCCL",
    "TEST",
    "TRAIN",
    "AdaDeltaSolver",
    "AdaGradSolver",
    "AdamSolver",
    "Blob",
    "BlobVec",
    "Classifier",
    "Detector",
    "Layer",
    "NesterovSolver",
    "Net",
    "NetSpec",
    "RMSPropSolver",
    "SGDSolver",
    "Solver",
    "Timer",
    "UserError",
    "__version__",
    "check_device",
    "coord_map",
    "draw",
    "find_device",
    "get_solver",
    "has_nccl",
    "init_log",
    "io",
    "layer_type_list",
    "layers",
    "log",
    "main",
    "net_spec",
    "params",
    "proto",
    "register_fields",
    "register_filler",
    "register_layer",
    "register_lr_policy",
    "register_solver",
    "root_solver",
    "set_device",
    "set_dialect",
    "set_mode_cpu",
    "set_mode_gpu",
    "set_multiprocess",
    "set_random_seed",
    "set_solver_count",
    "set_solver_rank",
    "solver_count",
    "solver_rank",
    "to_proto",
]
_MODULES = {
    "_caffe": __name__,
    "classifier": "mpicaffe.pycaffe.classifier",
    "detector": "mpicaffe.pycaffe.detector",
} | {
    name: f"mpicaffe.{name}" for name in ("coord_map", "draw", "io", "net_spec", "proto", "pycaffe")
}

_reserve_standard_descriptors()
_launchers.claim()

if TYPE_CHECKING:
    from mpicaffe import coord_map, draw, io, net_spec, proto
    from mpicaffe.pycaffe import *  # noqa: F403
else:
    # Importing two private modules has bound these names, which pycaffe has other uses for.
    del layers, log  # noqa: F821

    def __getattr__(name: str) -> object:
        """pycaffe's names load on first use."""
        if name in _MODULES:
            return importlib.import_module(_MODULES[name])
        if name not in __all__:
            if "caffe" in sys.modules and _find_fork_module(name):
                return importlib.import_module(f"caffe.{name}")
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = value = getattr(importlib.import_module("mpicaffe.pycaffe"), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line on `argv`, or on the process's arguments. Returns the exit status."""
    from mpicaffe.cli.main import run

    return run(sys.argv[1:] if argv is None else argv)
