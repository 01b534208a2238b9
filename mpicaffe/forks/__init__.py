"""Caffe's forks, one in each folder. Importing this package declares them, and loads no layer."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    if _module.ispkg:
        importlib.import_module(f"{__name__}.{_module.name}")
