"""Compiling kernels with numba, on first use, into a cache on disk, and running their parts.

A kernel is `function(part, parts, *arguments)`, and does share `part` of the work. It neither
allocates nor raises. It is called as `kernel(parts, *arguments)`. It may live in any folder, and
is compiled again when a file changes there or here.
"""

import functools
import zlib
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np

from mpicaffe.engines.base import Engine
from mpicaffe.engines.cpu.code_cache import compile_cached, source_version
from mpicaffe.engines.cpu.fan_out import fan_out, openmp_launcher

_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False}
_INNER = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, **_OPTIONS}
_LEAST_PER_THREAD = 1 << 15  # elements; waking a thread for fewer costs more than it saves

Decorator = Callable[[Callable[..., Any]], Any]
inline: Decorator = numba.njit(forceinline=True, **_INNER)


def subroutine(function: Callable[..., Any], variant: str = "") -> Any:
    """A function that kernels call. For a closure, `variant` must name all that it captures.

    Cached code from different runs is linked by function name, so namesakes would get mixed up.
    """
    assert variant or not function.__closure__, "a closure needs a variant"
    function.__qualname__ = function.__name__ + variant
    return numba.njit(**_INNER)(function)


@inline
def share(count: int, part: int, parts: int) -> tuple[int, int]:
    """The start and stop of a part's share of `count` items."""
    return count * part // parts, count * (part + 1) // parts


def parts_for(engine: Engine, elements: int) -> int:
    """How many threads should share a kernel's work on that many elements."""
    return min(engine.threads, elements // _LEAST_PER_THREAD) or 1


_python_threads = functools.cache(ThreadPoolExecutor)


def _run_on_python_threads(entry: Any, parts: int, arguments: tuple[Any, ...]) -> None:
    list(_python_threads(parts).map(lambda part: entry(0, part, parts, arguments), range(parts)))


# Numba optimises and assembles a called function again with each caller. Pasted into its entry,
# a kernel goes through that once; but pasting takes no `*arguments`, so they are spelt out.
_ENTRY = """
def entry(launcher, part, parts, arguments):
    if launcher:
        fan_out(launcher, parts, arguments)
    else:
        body(part, parts, {})
"""


def _entry(count: int) -> Callable[..., None]:
    names = {"__name__": __name__, "fan_out": fan_out}
    text = _ENTRY.format(", ".join(f"arguments[{index}]" for index in range(count)))
    exec(compile(text, __file__, "exec"), names)
    return cast(Callable[..., None], names["entry"])


class Kernel:
    """Compiled once for each combination of the arrays' dtypes and the other arguments' types.

    A tuple's members are converted to the types that they had in the first call.
    """

    def __init__(self, function: Callable[..., None], variant: str = "") -> None:
        assert variant or not function.__closure__, "a closure needs a variant"
        self._function = function
        file = Path(function.__code__.co_filename)
        self._name = f"{file.stem}{function.__name__}{variant}_{source_version(file.parent):x}"
        # By the arguments' types, then the arrays' dtypes. Code for an int would truncate a float.
        self._compiled: dict[tuple[type, ...], dict[str, Any]] = defaultdict(dict)

    def __call__(self, parts: int, *arguments: Any) -> None:
        compiled = self._compiled[tuple(map(type, arguments))]
        if len(compiled) == 1:
            (only,) = compiled.values()
            try:
                return self._run(only, parts, arguments)
            except TypeError:  # numba checks the types, faster than we can, before it runs anything
                pass
        key = "".join([item.dtype.char for item in arguments if type(item) is np.ndarray])
        if key not in compiled:
            compiled[key] = self._compile(arguments)
        return self._run(compiled[key], parts, arguments)

    @staticmethod
    def _run(entry: Any, parts: int, arguments: tuple[Any, ...]) -> None:
        launcher = 0 if parts == 1 else openmp_launcher()
        if parts > 1 and not launcher:
            return _run_on_python_threads(entry, parts, arguments)
        entry(launcher, 0, parts, arguments)

    def _compile(self, arguments: tuple[Any, ...]) -> Any:
        signature = numba.void(*[numba.intp] * 3, numba.typeof(arguments))
        compiler = functools.partial(numba.njit, signature, no_cfunc_wrapper=True, **_OPTIONS)
        name = f"{self._name}_{zlib.crc32(str(signature).encode()):x}"
        body = numba.njit(inline="always")(self._function)
        return compile_cached(_entry(len(arguments)), name, compiler, body=body)


def compile_function(function: Callable[..., Any], name: str, signature: Any) -> Any:
    """With the C calling convention."""
    return compile_cached(function, name, functools.partial(numba.cfunc, signature))


kernel = Kernel
