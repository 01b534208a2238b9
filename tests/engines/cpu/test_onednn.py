"""The convolutions that oneDNN runs with AVX-512."""

import os
import platform

import pytest

from mpicaffe.engines import create_engine
from mpicaffe.engines.cpu.convolution import onednn_library
from mpicaffe.engines.cpu.vector_ir import HAS_AVX2
from mpicaffe.engines.operations import ConvolutionSpec
from tests.support.marks import slow
from tests.support.processes import PYTHON, execute
from tests.support.results import assert_close
from tests.support.special_values import KERNELS, check_not_finite, convolution, noise, passes

pytestmark = pytest.mark.skipif(
    not (HAS_AVX2 and onednn_library.load()), reason="it needs oneDNN and AVX2"
)


@pytest.fixture
def tuned(monkeypatch):
    monkeypatch.setattr("mpicaffe.engines.cpu.engine.HAS_AVX512", True)
    return create_engine()


def test_it_gets_only_batches_with_few_channels(tuned):
    def chosen(engine, images, channels):
        window = (3, 3), (2, 2), (1, 1), (1, 1)
        return engine.prepare(ConvolutionSpec((images, channels, 9, 9), 64, 1, *window, True)).name

    assert chosen(tuned, 2, 3) == "oneDNN"
    assert chosen(tuned, 1, 3) == chosen(tuned, 2, 64) == "direct"
    assert chosen(create_engine("portable"), 2, 3) == "direct"


@pytest.mark.parametrize("options", ["num_output: 32", "num_output: 21 bias_term: false"])
def test_it_agrees_with_the_reference(tuned, options):
    text = convolution((2, 3, 19, 22), f"{options} kernel_size: 7 stride: 2 pad: 3")
    both = passes(text, tuned, noise), passes(text, create_engine("reference"), noise)
    for found, expected in zip(*both, strict=True):
        for key in expected:
            assert_close(found[key], expected[key], what=key)


@pytest.mark.parametrize("value", [float("nan"), float("inf"), -float("inf")])
def test_values_that_are_not_finite_pass_through_its_relu(tuned, value):
    check_not_finite(KERNELS["few_channels"], tuned, value)


# Prints how many bytes malloc has lent after the same convolutions are prepared again and again.
PREPARING = """
import ctypes, gc
from mpicaffe.engines import create_engine, operations
from mpicaffe.engines.cpu.convolution.onednn import OneDnnConvolution

class Counts(ctypes.Structure):
    _fields_ = [("others", ctypes.c_int * 7), ("in_use", ctypes.c_int), ("rest", ctypes.c_int * 2)]

mallinfo, engine = ctypes.CDLL(None).mallinfo, create_engine()
mallinfo.restype = Counts
for _ in range(3):
    for inputs, outputs, stride in [(16, 32, 2), (16, 21, 2), (3, 32, 1)] * 10:
        window = (4, 4), (stride, stride), (1, 1), (1, 1)
        spec = operations.ConvolutionSpec((1, inputs, 20, 20), outputs, 1, *window, True, relu=True)
        op = OneDnnConvolution(spec, engine)
        op._forward, op._backward_input, op._backward_weights
    gc.collect()
    print(mallinfo().in_use)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it asks glibc's malloc")
@pytest.mark.parametrize("instructions", ["ALL", *slow("AVX2")])
def test_it_keeps_nothing_of_a_convolution_that_has_left_its_cache(instructions):
    settings = {"ONEDNN_PRIMITIVE_CACHE_CAPACITY": "0", "ONEDNN_MAX_CPU_ISA": instructions}
    used = execute([PYTHON, "-c", PREPARING], env=os.environ | settings).split()
    assert int(used[2]) - int(used[1]) < 40_000  # a leak is 12,000 bytes or more for each
