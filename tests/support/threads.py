"""A fixture that makes the CPU kernels use their threads on the tests' small arrays."""

import pytest

from mpicaffe.engines.cpu import gemm, jit
from mpicaffe.engines.cpu.convolution import direct


@pytest.fixture(autouse=True, scope="module")
def threads_even_for_little_work():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jit, "_LEAST_PER_THREAD", 1)
        patch.setattr(gemm, "_LEAST_PER_THREAD", 1)
        patch.setattr(direct, "_LEAST_PER_THREAD", 1)
        yield
