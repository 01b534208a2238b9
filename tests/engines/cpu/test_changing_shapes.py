"""Memory stays flat, and little is redone, while the images' size keeps changing."""

import gc
import math
import tracemalloc

import numpy as np
import pytest

from mpicaffe.core.blob import Blob
from mpicaffe.core.pool import Pool
from mpicaffe.engines.layout import Layout
from tests.support.cases import inputs, layer
from tests.support.nets import engine, make_net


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


def channels_last_blob(shape):
    blob, values = Blob(engine()), np.arange(1, math.prod(shape) + 1).reshape(shape)
    blob.reshape(*shape)
    blob.values.write(Layout.CHANNELS_LAST)[...] = values
    return blob, values.ravel()


@pytest.mark.parametrize("shape", [(2, 4, 5, 6), (1, 2, 5, 6), (3, 4, 6, 5), (3, 120), (7,)])
def test_a_reshaped_blob_keeps_its_first_values_in_c_order(shape):
    blob, values = channels_last_blob((3, 4, 5, 6))
    blob.reshape(*shape)
    np.testing.assert_array_equal(blob.data.ravel(), values[: blob.count])


@pytest.mark.parametrize("shape", [(2, 4, 5, 6), (3, 4, 5, 5)])
def test_fewer_or_smaller_images_cost_no_conversion(shape, monkeypatch):
    blob, _ = channels_last_blob((3, 4, 5, 6))
    monkeypatch.setattr(type(engine()), "convert", lambda *_: pytest.fail("it converted"))
    blob.reshape(*shape)
    assert blob.values.read(Layout.CHANNELS_LAST).shape == shape
