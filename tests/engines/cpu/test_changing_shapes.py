"""Memory stays flat while the images' size keeps changing."""

import gc
import tracemalloc

import numpy as np
import pytest

from mpicaffe.core.pool import Pool
from tests.support.cases import inputs, layer
from tests.support.nets import make_net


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
            used.append(arrays)
    finally:
        tracemalloc.stop()
    assert used[2] < 1.2 * used[0]


def test_a_devices_pool_does_not_keep_a_buffer_of_each_size(monkeypatch):
    monkeypatch.setattr("mpicaffe.net.net.create_pool", Pool)

    def pooled(sizes):
        net = make_net(NET, "reference", visible=())
        for size in sizes:
            step(net, size, size)
        return sum(map(len, net.pool.buffers.values()))

    assert pooled(range(12, 61)) < 1.5 * pooled([60, 60])
    assert pooled(np.random.default_rng(0).integers(12, 61, 100)) < 2 * pooled([60, 60])
