"""Importing users' modules, in which `import caffe` means mpicaffe."""

import importlib
import importlib.abc
import os
import re
import sys
from importlib.machinery import ModuleSpec, PathFinder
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
_OLD_CODE = re.compile(
    r"(name|named|attribute) '(xrange|unicode|cPickle|c?StringIO|urllib2|has_key|iteritems)'"
    r"|'numpy' has no attribute '(float|int)'|argument: 'Loader'"
)
_HINT = "If this is Python 2, or written for old libraries, try: mpicaffe upgrade_python FOLDER"
_linked_packages: list[str] = []  # those that have been imported, whatever the path is by now


class _Aliases(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        if name in _ALIASES:
            return ModuleSpec(name, self)
        package, member = name.rpartition(".")[::2]
        if package not in _ALIASES:
            return None
        if package == "caffe" and (spec := find_fork_module(member)):
            return spec
        # Left to Python, our private modules would be loaded again under this name.
        hint = "if it is a fork's own, put that fork's python folder on PYTHONPATH"
        raise ModuleNotFoundError(f"No module named {name!r}; {hint}", name=name)

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(_ALIASES[module.__name__])


def stand_in_for_caffe() -> None:
    """From now on `import caffe` finds us, even where a script puts Caffe on its path."""
    if not any(isinstance(finder, _Aliases) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Aliases())


def take_over_caffe(package: str) -> None:
    """Called as a `caffe` package is being imported, which then turns out to be mpicaffe.

    The files that `mpicaffe link` has written into users' projects import this by its name.
    """
    stand_in_for_caffe()
    _linked_packages.append(package)
    sys.modules["caffe"] = importlib.import_module("mpicaffe")
    if "caffe.pycaffe" in sys.modules:
        sys.modules["caffe.pycaffe"] = importlib.import_module(_ALIASES["caffe.pycaffe"])


def find_fork_module(name: str) -> ModuleSpec | None:
    """A module such as SSD's model_libs, in any `caffe` package on the path."""
    packages = [
        *_linked_packages,
        *(os.path.abspath(f"{entry or '.'}/caffe") for entry in sys.path),
    ]
    spec = PathFinder.find_spec(f"caffe.{name}", packages)
    return spec if spec and spec.loader and not name.startswith("_") else None


def note_python_2(error: Exception) -> None:
    """Point to upgrade_python, if the error may come from old code."""
    is_syntax = isinstance(error, SyntaxError) and os.path.isfile(error.filename or "")
    if (is_syntax or _OLD_CODE.search(str(error))) and _HINT not in getattr(error, "__notes__", ()):
        error.add_note(_HINT)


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
