"""A strict stand-in for CuPy, cuBLAS, cuDNN and NCCL, on host memory.

It runs the engine's real kernel text. It refuses what CuPy refuses, and also what a GPU would get
wrong in silence: races between streams, writes out of bounds, a graph's use of freed memory.
A program gets it with `environment()`.
"""

import os
import sys
from pathlib import Path

from mpicaffe.engines.cuda import libraries as binding
from tests.support.fake_gpu import libraries, namespace
from tests.support.fake_gpu.timeline import machine
from tests.support.paths import ROOT

__all__ = ["environment", "install", "machine"]


def install(set_item=dict.__setitem__):
    """`set_item` may be pytest's `monkeypatch.setitem`."""
    for name, module in namespace.MODULES.items():
        set_item(sys.modules, name, module)
    set_item(vars(binding), "open_library", libraries.open_library)


def environment(**settings):
    """Each setting is an attribute of `machine`."""
    paths = [Path(__file__).with_name("site"), ROOT]
    inherited = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    search = os.pathsep.join(filter(None, [*map(str, paths), *inherited]))
    return os.environ | {"PYTHONPATH": search, "FAKE_GPU": repr(settings)}
