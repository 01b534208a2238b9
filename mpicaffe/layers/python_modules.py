"""Importing users' modules, in which `import caffe` means mpicaffe."""

import importlib
import importlib.abc
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

from mpicaffe.errors import UserError, require

_ALIASES = {
    "caffe": "mpicaffe",
    "caffe._caffe": "mpicaffe",
    "caffe.classifier": "mpicaffe.pycaffe.classifier",
    "caffe.coord_map": "mpicaffe.coord_map",
    "caffe.detector": "mpicaffe.pycaffe.detector",
    "caffe.draw": "mpicaffe.draw",
    "caffe.io": "mpicaffe.io",
    "caffe.net_spec": "mpicaffe.net_spec",
    "caffe.proto": "mpicaffe.proto",
    "caffe.proto.caffe_pb2": "mpicaffe.proto.caffe_pb2",
    "caffe.pycaffe": "mpicaffe.pycaffe",
}


class _Aliases(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        if name in _ALIASES:
            return ModuleSpec(name, self)
        if name.startswith("caffe."):
            # Left to Python, our private modules would be loaded again under this name.
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(_ALIASES[module.__name__])


def stand_in_for_caffe() -> None:
    """From now on `import caffe` finds us, even where a script puts Caffe on its path."""
    if not any(isinstance(finder, _Aliases) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Aliases())


def import_layer_module(name: str) -> ModuleType:
    """Look on Python's path, as Caffe does, and then in the working directory."""
    require(not name.startswith("."), f'"{name}" is not a module name')
    stand_in_for_caffe()
    module = _import(name)
    if module is None:
        if os.getcwd() not in sys.path:
            sys.path.append(os.getcwd())
        importlib.invalidate_caches()  # a script may just have written the file
        module = _import(name)
    if module is None:
        hint = '; leave out folders and ".py"' if name.endswith(".py") or "/" in name else ""
        raise UserError(f'there is no module "{name}" on PYTHONPATH or in {os.getcwd()}{hint}')
    return module


def _import(name: str) -> ModuleType | None:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # the module is there, and something that it imports is not
        return None
