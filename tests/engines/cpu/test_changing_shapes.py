"""Memory stays flat while the images' size keeps changing."""

import gc
import os
import platform
import tracemalloc
import weakref

import numpy as np
import pytest

from mpicaffe.core.pool import Pool
from tests.support.cases import inputs, layer
from tests.support.marks import slow
from tests.support.nets import engine, make_net
from tests.support.processes import PYTHON, execute


def convolution(bottom, top, options):
    text = layer("Convolution", bottom, top, f"convolution_param {{ num_output: 16 {options} }}")
    return text + layer("ReLU", top, top, name=f"{top}_relu")


NET = (
    inputs(x=(1, 3, 12, 12))
    + convolution("x", "a", "kernel_size: 3 pad: 1")
    + convolution("a", "b", "kernel_size: 3 pad: 1")
    + layer("Eltwise", "a b", "sum")
    + convolution("sum", "c", "kernel_size: 3 stride: 2")
    + layer("BatchNorm", "c", "norm")
    + layer("Pooling", "norm", "pool", "pooling_param { kernel_size: 2 stride: 2 }")
    + layer("Reduction", "pool", "loss", "loss_weight: 1")
)


def step(net, height, width):
    net.blobs["x"].reshape(1, 3, height, width)
    net.blobs["x"].values.write()[...] = 1
    net.forward()
    net.backward()


@pytest.mark.slow
def test_new_shapes_leave_nothing_behind():
    net, used = make_net(NET, visible=()), []
    for size in (50, 32):  # compiles the kernels of both Winograd tiles
        step(net, size, size)
    for width in range(28, 37):  # grows the shared scratch memory to the most that is needed below
        step(net, 33, width)
    tracemalloc.start()
    try:
        for height in (30, 31, 32):
            for width in range(28, 37):
                step(net, height, width)
            gc.collect()
            traces = tracemalloc.take_snapshot().traces
            arrays = sum(each.size for each in traces if each.domain == np.lib.tracemalloc_domain)
            used.append((arrays, len(weakref.finalize._registry)))  # those are oneDNN's handles
    finally:
        tracemalloc.stop()
    assert used[2][0] < 1.2 * used[0][0] and used[2][1] <= used[0][1]


def test_a_devices_pool_does_not_keep_a_buffer_of_each_size(monkeypatch):
    monkeypatch.setattr("mpicaffe.net.net.create_pool", Pool)

    def pooled(sizes):
        net = make_net(NET, "reference", visible=())
        for size in sizes:
            step(net, size, size)
        return sum(map(len, net.pool.buffers.values()))

    assert pooled(range(12, 61)) < 1.5 * pooled([60, 60])
    assert pooled(np.random.default_rng(0).integers(12, 61, 100)) < 2 * pooled([60, 60])


# Prints how many bytes malloc has lent after the same convolutions are prepared again and again.
PREPARING = """
import ctypes, gc
from mpicaffe.engines import create_engine, operations

class Counts(ctypes.Structure):
    _fields_ = [("others", ctypes.c_int * 7), ("in_use", ctypes.c_int), ("rest", ctypes.c_int * 2)]

mallinfo, engine = ctypes.CDLL(None).mallinfo, create_engine()
mallinfo.restype = Counts
for _ in range(3):
    for inputs, outputs, stride in [(16, 32, 2), (16, 21, 2), (3, 32, 1)] * 10:
        window = (4, 4), (stride, stride), (1, 1), (1, 1)
        spec = operations.ConvolutionSpec((1, inputs, 20, 20), outputs, 1, *window, True, relu=True)
        op = engine.prepare(spec)
        op._forward, op._backward_input, op._backward_weights
    gc.collect()
    print(mallinfo().in_use)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it asks glibc's malloc")
@pytest.mark.parametrize("instructions", ["ALL", *slow("AVX2")])
def test_onednn_keeps_nothing_of_a_convolution_that_has_left_its_cache(instructions):
    if engine().name != "tuned":
        pytest.skip("oneDNN is not installed")
    settings = {"ONEDNN_PRIMITIVE_CACHE_CAPACITY": "0", "ONEDNN_MAX_CPU_ISA": instructions}
    used = execute([PYTHON, "-c", PREPARING], env=os.environ | settings).split()
    assert int(used[2]) - int(used[1]) < 40_000  # a leak is 12,000 bytes or more for each
