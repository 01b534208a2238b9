"""Importing the user's own layers, fillers and solvers."""

import importlib
import importlib.util
import os
import sys
from pathlib import Path

from mpicaffe.errors import UserError, require


def load_plugin(name: str) -> None:
    """`name` is a path that ends in .py, or an importable module."""
    if name.endswith(".py"):
        require(os.path.isfile(name), f"--plugin {name}: there is no such file")
        module_name = f"mpicaffe_plugin_{Path(name).stem}"
        spec = importlib.util.spec_from_file_location(module_name, name)
        assert spec and spec.loader
        sys.modules[module_name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return
    try:
        importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise UserError(f"--plugin {name}: there is no such module") from None
