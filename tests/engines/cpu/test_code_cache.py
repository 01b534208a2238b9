"""Compiled kernels on disk, as later processes find them."""

import functools
import os
import resource
import subprocess
import sys

import numba
import pytest

from mpicaffe.engines.cpu import code_cache

# Prints the result, and whether the kernel had to be compiled.
SCRIPT = """
import numpy as np
from numba.core import event
from mpicaffe.engines import create_engine
from mpicaffe.engines.cpu.copying import clear

values = np.ones(37, np.float32)
with event.install_recorder("numba:compile") as compilations:
    clear(create_engine("tuned"), values[:30])
print(int(values.sum()), bool(compilations.buffer))
"""


def run_kernel(cache, **settings):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache)} | settings
    return subprocess.check_output(
        [sys.executable, "-c", SCRIPT], env=environment, text=True
    ).split()


def test_cached_code_loads_without_the_compiler_and_other_processors_compile_their_own(tmp_path):
    assert run_kernel(tmp_path) == ["7", "True"]
    assert run_kernel(tmp_path) == ["7", "False"]
    generic = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    assert run_kernel(tmp_path, **generic) == ["7", "True"]
    assert run_kernel(tmp_path, **generic) == ["7", "False"]


@pytest.fixture
def triple(tmp_path, monkeypatch):
    """Compiles a function as a new job would, and says whether the cache had it."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def load():
        compiler = functools.partial(numba.njit, "int64(int64)")
        compiled = code_cache.compile_cached(lambda x: 3 * x, "triple", compiler)
        assert compiled(5) == 15
        return bool(compiled.stats.cache_hits)

    return load


DAMAGES = {
    "empty": lambda data: b"",
    "cut": lambda data: data[: len(data) // 2],
    "garbage": lambda data: data[::-1],
    "zeroed inside": lambda data: data[:200] + bytes(100) + data[300:],
}


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("suffix", ["nbi", "nbc", "crc"])
def test_a_damaged_file_is_compiled_again_and_replaced(tmp_path, triple, suffix, damage):
    assert not triple()
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(DAMAGES[damage](path.read_bytes()))
    assert not triple()
    assert triple()


def test_a_full_disk_means_compiling_for_this_job_alone(triple, monkeypatch, logged):
    monkeypatch.setattr(code_cache, "_unwritable", set())
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))  # the index fits, the code not
    try:
        hits = triple(), triple()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not any(hits) and logged.text.count("File too large") == 1
    code_cache._unwritable.clear()
    assert not triple()
    assert triple()
