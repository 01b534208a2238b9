"""NVIDIA's C libraries, through ctypes. CuPy has no cuDNN, and its cuBLAS refuses graph capture."""

import ctypes
import importlib
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar


class LibraryError(RuntimeError):
    """A library is missing, or one of its calls has failed."""


def open_library(name: str) -> Any:
    """From NVIDIA's wheels, a conda environment or the system, as CuPy finds its own."""
    try:
        finder = importlib.import_module("cuda.pathfinder")
        if name == "cudnn" and tuple(map(int, finder.__version__.split(".")[:2])) < (1, 7):
            raise ImportError(
                f"cuda-pathfinder {finder.__version__} is too old to find it; "
                'run: pip install "cuda-pathfinder>=1.7"'
            )
        return ctypes.CDLL(finder.load_nvidia_dynamic_lib(name).abs_path)
    except (ImportError, OSError, RuntimeError) as error:
        raise LibraryError(f"{name} cannot be loaded: {str(error).splitlines()[0]}") from None


class Library:
    name: ClassVar[str]  # also the prefix of its functions
    prototypes: ClassVar[Mapping[str, Sequence[Any]]]  # of functions that return a status
    explainer: ClassVar[str]  # the function that turns a status into text

    def __init__(self) -> None:
        self._library = open_library(self.name)
        self._explain = self._bind(self.explainer, [ctypes.c_int], ctypes.c_char_p)
        self._functions = {
            name: self._bind(name, types, ctypes.c_int) for name, types in self.prototypes.items()
        }

    def call(self, function: str, *arguments: Any) -> None:
        if status := self._functions[function](*arguments):
            raise LibraryError(f"{self.name}{function}: {self._explain(status).decode()}")

    def create(self, function: str) -> ctypes.c_void_p:
        """A new handle or descriptor."""
        made = ctypes.c_void_p()
        self.call(function, ctypes.byref(made))
        return made

    def _bind(self, name: str, types: Sequence[Any], result: Any) -> Any:
        try:
            function = getattr(self._library, self.name + name)
        except AttributeError:
            raise LibraryError(f"this version of {self.name} has no {self.name}{name}") from None
        function.argtypes, function.restype = list(types), result
        return function


def factor(value: float, double: bool) -> Any:
    """An alpha or a beta, which these libraries read from host memory during the call."""
    return ctypes.byref((ctypes.c_double if double else ctypes.c_float)(value))
