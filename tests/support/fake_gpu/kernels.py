"""CuPy's RawModule: the text is compiled by g++ behind shim.h."""

import ctypes
import functools
import hashlib
import os
import re
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from tests.support.fake_gpu.arrays import ndarray
from tests.support.fake_gpu.timeline import current_stream, machine

_SHIM = Path(__file__).with_name("shim.h")
_CACHE = _SHIM.with_name("__pycache__")
# A vector load from an unaligned address stops the program, as it does on a GPU.
_COMPILER = (
    "g++ -std=c++17 -O1 -shared -fPIC -fno-strict-aliasing -fno-gnu-unique -Wl,-Bsymbolic "
    "-fsanitize=alignment -fsanitize-undefined-trap-on-error -x c++ - -o"
)


class RawModule:
    def __init__(self, *, code, options=()):
        self._library, self._parameters = _build(code)

    def get_function(self, name):
        function = functools.partial(self._launch, name)
        function.kernel = SimpleNamespace(ptr=id(function))
        return function

    def _launch(self, name, grid, block, args):
        assert type(grid) is type(block) is type(args) is tuple
        sizes = [*(*grid, 1)[:2], *(*block, 1)[:2]]
        assert min(sizes) > 0 and sizes[1] < 2**16 and sizes[2] * sizes[3] <= 256
        values, reads, writes = [], [], []
        for declared, value in zip(self._parameters[name], args, strict=True):
            if "*" not in declared:
                assert isinstance(value, np.generic), "CuPy would pass a double or an int64"
            elif value is not None:
                assert isinstance(value, ndarray), "a host pointer"
                (reads if declared.startswith("const") else writes).append(value)
            values.append(
                np.array(value if "*" not in declared else 0 if value is None else value.data.ptr)
            )
        expected = list((ctypes.c_int * len(values)).in_dll(self._library, f"widths_{name}"))
        assert [value.itemsize for value in values] == expected, "an argument of another type"
        entry = getattr(self._library, f"launch_{name}")

        def work():
            pointers = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
            diverged = entry(pointers, (ctypes.c_uint * 4)(*sizes), machine.thread_order)
            assert not diverged, f"only some threads of {name} reach a barrier"

        current_stream()._submit(work, reads, writes)


@functools.cache
def _build(code):
    listed = re.findall(r"^KERNEL (\w+)\(([^)]*)\)", code, re.M)
    parameters = {
        name: [part.strip().rpartition(" ")[0] for part in text.split(",")] for name, text in listed
    }
    text = _SHIM.read_text() + code + "".join(_entry(*item) for item in parameters.items())
    path = _CACHE / f"{hashlib.sha256((_COMPILER + text).encode()).hexdigest()[:24]}.so"
    if not path.exists():
        _CACHE.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=_CACHE) as folder:
            subprocess.run([*_COMPILER.split(), f"{folder}/new"], input=text.encode(), check=True)
            os.replace(f"{folder}/new", path)
    return ctypes.CDLL(str(path)), parameters


def _entry(name, types):
    arguments = ", ".join(f"*({kind}*)a[{index}]" for index, kind in enumerate(types))
    return f"""
extern "C" {{
int widths_{name}[] = {{{", ".join(f"sizeof({kind})" for kind in types)}}};
int launch_{name}(void** values, const unsigned* sizes, int order) {{
  return shim::launch([](void** a) {{ {name}({arguments}); }}, values, sizes, order);
}}
}}"""
