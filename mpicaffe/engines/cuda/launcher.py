"""Compiling and launching the kernels in kernels/, with arguments checked against their text.

CuPy passes whatever it is given: a Python float as a double, an array of any type as a pointer.
"""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mpicaffe.engines.layout import NARROW_BITS
from mpicaffe.errors import UserError

THREADS = 256  # in every block
OPTIONS = ("--std=c++17",)
_FOLDER = Path(__file__).with_name("kernels")
_VECTOR_BYTES = 16
_C_TYPES: dict[str, np.dtype] = {
    "bool": np.dtype(bool),
    "unsigned char": np.dtype(np.uint8),
    "int": np.dtype(np.int32),
    "unsigned": np.dtype(np.uint32),
    "long long": np.dtype(np.int64),
    "float": np.dtype(np.float32),
    "double": np.dtype(np.float64),
}


@dataclass(frozen=True)
class Parameter:
    type: str
    is_pointer: bool


@dataclass(frozen=True)
class Signature:
    file: str
    parameters: tuple[Parameter, ...]


@functools.cache
def signatures() -> dict[str, Signature]:
    found = {}
    for path in sorted(_FOLDER.glob("*.cu")):
        for name, listed in re.findall(r"^KERNEL (\w+)\(([^)]*)\)", path.read_text(), re.M):
            declared = re.findall(r"\s*(?:const )?([\w ]+?)(\*?) \w+(?:,|$)", listed)
            parameters = (Parameter(kind, bool(star)) for kind, star in declared)
            found[name] = Signature(path.name, tuple(parameters))
    return found


def source(file: str, real: str, stored: str, other: str, width: int) -> str:
    """The whole text of one variant of a file."""
    text = f'#include "common.h"\n{(_FOLDER / file).read_text()}'
    return (
        f"struct bfloat16; struct float16;\ntypedef {real} real;\n"
        f"typedef {stored} T;\ntypedef {other} S;\nconstexpr int V = {width};\n"
    ) + re.sub(r'#include "(.+)"', lambda line: (_FOLDER / line[1]).read_text(), text)


def vector_width(length: int, *arrays: Any) -> int:
    """How many elements a thread can move at once, in rows of `length`. Arrays may be None."""
    present = [array for array in arrays if array is not None]
    if any(array.data.ptr % _VECTOR_BYTES for array in present):
        return 1
    width = _VECTOR_BYTES // min(array.itemsize for array in present)
    return 1 if length % width else width


def blocks_for(count: int, size: int = THREADS) -> int:
    return -(-count // size)


class Launcher:
    def __init__(self, cupy: Any, real: np.dtype, narrow: str | None) -> None:
        self._cupy = cupy
        self._names = {dtype: name for name, dtype in _C_TYPES.items()}
        self._real = self._names[real]
        self._types = _C_TYPES | {"real": real}
        if narrow:
            self._names[NARROW_BITS] = narrow
        self._modules: dict[tuple[Any, ...], Any] = {}
        self._functions: dict[tuple[Any, ...], Any] = {}
        self._occupancies: dict[Any, int] = {}  # of those functions

    def each(self, name: str, count: int, *arguments: Any, width: int = 1) -> None:
        """One thread for each vector of `count` elements. Their number is the first argument."""
        if count >= 2**31:
            raise UserError(f"an array of {count} elements is too large: the limit is 2^31 - 1")
        if count:
            vectors = count // width
            self.launch(name, (blocks_for(vectors),), (THREADS,), vectors, *arguments, width=width)

    def once(self, name: str, *arguments: Any) -> None:
        self.launch(name, (1,), (1,), *arguments)

    def launch(
        self,
        name: str,
        grid: tuple[int, ...],
        block: tuple[int, ...],
        *arguments: Any,
        width: int = 1,
    ) -> None:
        """On the current stream. The arrays decide the types T and S."""
        kernel, converted = self._bind(name, arguments, width)
        kernel(grid, block, converted)

    def blocks_at_once(self, name: str, *arguments: Any, width: int = 1) -> int:
        """How many blocks of such a launch fit on one multiprocessor."""
        kernel, _ = self._bind(name, arguments, width)
        if kernel not in self._occupancies:
            occupancy = self._cupy.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor
            self._occupancies[kernel] = occupancy(kernel.kernel.ptr, THREADS, 0)
        return self._occupancies[kernel]

    def _bind(self, name: str, arguments: Sequence[Any], width: int) -> tuple[Any, tuple[Any, ...]]:
        stored: dict[str, np.dtype] = {}
        converted: list[Any] = []
        for parameter, value in zip(signatures()[name].parameters, arguments, strict=True):
            dtype = self._types.get(parameter.type)
            if not parameter.is_pointer:
                assert dtype is not None
                value = dtype.type(value)
            elif value is not None:
                if dtype is None:
                    dtype = stored.setdefault(parameter.type, value.dtype)
                if not isinstance(value, self._cupy.ndarray) or value.dtype != dtype:
                    raise TypeError(f"argument {len(converted)} of {name} is no GPU {dtype} array")
            converted.append(value)
        key = name, stored.get("T"), stored.get("S"), width
        if key not in self._functions:
            self._functions[key] = self._compile(*key)
        return self._functions[key], tuple(converted)

    def _compile(self, name: str, stored: Any, other: Any, width: int) -> Any:
        stored = self._real if stored is None else self._names[stored]
        other = "unsigned char" if other is None else self._names[other]
        variant = signatures()[name].file, self._real, stored, other, width
        if variant not in self._modules:
            self._modules[variant] = self._cupy.RawModule(code=source(*variant), options=OPTIONS)
        return self._modules[variant].get_function(name)
