"""Compiled kernels on disk, as later processes find them."""

import os
import subprocess
import sys

# Prints the result, and whether the parts of numba that only compiling needs were imported.
SCRIPT = """
import sys
import numpy as np
from mpicaffe.engines import create_engine
from mpicaffe.engines.cpu.copying import clear

values = np.ones(37, np.float32)
clear(create_engine("tuned"), values[:30])
print(int(values.sum()), "numba.np.arraymath" in sys.modules)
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
