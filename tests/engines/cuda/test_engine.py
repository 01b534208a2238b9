"""The GPU engine on its stand-in: kernels, layers, and host copies of blobs."""

import re

import numpy as np
import pytest

from mpicaffe.engines import create_engine, devices
from mpicaffe.engines.layout import NARROW_BITS, Format, Layout
from mpicaffe.errors import UserError
from mpicaffe.layers.base import LAYERS
from tests.support import cases
from tests.support.cases import inputs, layer, learned
from tests.support.fake_gpu import machine
from tests.support.gpu_checks import (
    KINDS,
    TOLERANCES,
    WIDE_CASES,
    assert_agree,
    build,
    check_layer,
    check_net,
    check_replay,
    check_whole_net,
    engine,
    parameters,
    reference,
)
from tests.support.gpu_fixtures import needs_compiler, stand_in  # noqa: F401
from tests.support.nets import AFTER_FILTER
from tests.support.results import assert_close

pytestmark = needs_compiler
slow = pytest.mark.slow
QUICK = ("float32", "bfloat16")


def precisions(*names):
    return [name if name in QUICK else pytest.param(name, marks=slow) for name in names]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("precision", precisions(*TOLERANCES))
@pytest.mark.parametrize("name", WIDE_CASES)
def test_kernels_match_the_reference_in_both_thread_orders(name, precision, order):
    machine.thread_order = order
    check_net(WIDE_CASES[name], precision)


@pytest.mark.parametrize("kind", KINDS)
def test_every_layer_matches_the_reference(kind):
    check_layer(kind, "bfloat16", 1)
    machine.thread_order = -1
    check_layer(kind, "float32", 2)


@slow
@pytest.mark.parametrize("kind", KINDS)
def test_every_layer_matches_the_reference_on_more_shapes(kind):
    for precision, machine.thread_order in (("float64", 1), ("bfloat16", -1), ("float16", 1)):
        check_layer(kind, precision, 8)


def test_no_layer_is_left_unchecked():
    built_in = {name for name in LAYERS if LAYERS[name].__module__.startswith("mpicaffe.")}
    # test_jobs.py has those that read or write files, or run a user's code.
    elsewhere = {name for name in built_in if re.search("Data|Input|Output|Python", name)}
    assert {kind.split()[0] for kind in KINDS} == built_in - elsewhere


@pytest.mark.parametrize("name", cases.LAYER_CASES)
def test_fused_and_in_place_layers_match_the_reference(name):
    check_net(cases.LAYER_CASES[name], "float32")


@pytest.mark.parametrize("kind", KINDS)
def test_a_replayed_layer_gives_what_it_gives_alone(kind):
    check_replay(kind, 2 if kind.endswith("volution") else 1)


@slow
@pytest.mark.parametrize("name", ["cifar_quick", "resnet20", "squeezenet", "mobilenet"])
def test_whole_nets_match_the_reference_while_blobs_share_memory(name):
    check_whole_net(name)


@pytest.mark.parametrize("precision", QUICK)
def test_layers_after_a_filter_follow_its_batch_down_to_nothing(precision):
    text = inputs(x=(3, 2, 4, 4), label=(3,), mark=(3,)) + layer("Scale", "x", "scaled")
    text += layer("Filter", "scaled label mark", "kept kept_label") + AFTER_FILTER

    def run(on):
        net, results = build(text, on, visible=()), {}
        net.blobs["x"].data = np.arange(96).reshape(3, 2, 4, 4) % 7 / 4
        for marks in ([1, 0, 1], [0, 0, 0], [1, 1, 1]):
            net.blobs["mark"].data = marks
            results[f"loss of {marks}"] = net.forward()
            net.backward()
        return results | {key: blob.diff for key, blob in parameters(net).items()}

    assert_agree(run(engine(precision)), run(reference()), TOLERANCES[precision])


@pytest.mark.parametrize("turned", list(np.ndindex(2, 2, 2)))
@pytest.mark.parametrize("sizes", [(5, 4, 3), (1, 4, 1), (3, 1, 2), (2, 0, 3)])
def test_matrix_products_take_any_strides(sizes, turned):
    gpu, random, (m, k, n) = engine("float32"), np.random.default_rng(0), sizes

    def matrix(rows, columns, is_turned):
        if is_turned:
            return matrix(columns, rows, False).T
        return gpu.from_host(random.normal(size=(rows, columns + 2)).astype("f4"))[:, :columns]

    left, right, out = matrix(m, k, turned[0]), matrix(k, n, turned[1]), matrix(m, n, turned[2])
    expected = np.maximum(left.get() @ right.get() + out.get(), 0)
    gpu.matmul(left, right, out, out, relu=True)
    assert_close(out.get(), expected)


def test_batch_norm_keeps_its_precision_far_from_zero():
    net = build(inputs(x=(10, 3, 20, 20)) + layer("BatchNorm", "x", "y"), engine("float32"))
    x = net.blobs["x"].data
    x[...] = np.random.default_rng(0).normal(1000, 1, x.shape)
    net.forward()
    assert_close(net.nodes[1].layer.blobs[1].data, x.var(axis=(0, 2, 3), ddof=1, dtype=float))


def test_mixed_precision_holds_images_in_16_bits_and_the_rest_in_32():
    text = WIDE_CASES["convolution"] + layer("ReLU", "y", "z") + layer("Exp", "z", "t")
    net = build(text + learned("InnerProduct", "t", "score", 3), engine("bfloat16"))
    net.forward()
    held = {name: blob.values.formats[0] for name, blob in net.blobs.items() if name != "x"}
    narrow, wide = (
        Format(Layout.CHANNELS_LAST, NARROW_BITS),
        Format(Layout.CHANNELS_LAST, np.float32),
    )
    assert held == {
        "y": narrow,
        "z": narrow,
        "t": wide,
        "score": Format(Layout.C_ORDER, np.float32),
    }
    assert net.space.values.dtype == net.blobs["y"].data.dtype == np.float32


def test_an_array_that_a_user_keeps_stays_in_step():
    text = inputs(x=(2, 3, 2, 2)) + layer("Scale", "x", "y", "scale_param { filler { value: 2 } }")
    net = build(text, engine("float32"))
    x, y = net.blobs["x"].data.reshape(-1), net.blobs["y"].data[1]
    gain = net.nodes[1].layer.blobs[0].data
    for value, factor in ((1, 2), (3, 5)):
        x[:], gain[:] = value, factor
        net.forward()
        assert (y == value * factor).all()


def test_an_array_that_a_user_drops_costs_nothing_more():
    gpu = engine("float32")
    net = build(WIDE_CASES["average"], gpu)
    net.blobs["x"].data[...] = 1
    net.forward()
    visits = gpu.host_visits
    net.forward()
    assert gpu.host_visits == visits
    assert not any(blob.values.is_mirrored for blob in net.blobs.values())
    assert net.blobs["y"].data.max() == 1


@pytest.mark.parametrize("kind", ["SoftmaxWithLoss", "Accuracy"])
@pytest.mark.parametrize("label", [3, -1, 1e9, np.nan])
def test_a_label_out_of_range_is_reported(kind, label):
    net = build(cases.labelled_net(kind, (2, 3), (2,)), engine("float32"))
    net.blobs["label"].data = [0, label]
    message = f'layer "y" ({kind}): the label {label:g} is outside the range 0 to 2 of "x"'
    with pytest.raises(UserError, match=re.escape(message)):
        net.forward()
        _ = net.blobs["y"].data


def test_running_out_of_memory_names_the_layer_and_the_size():
    net = build(inputs(x=(1, 10)) + learned("InnerProduct", "x", "wide", 100), engine("float32"))
    net.blobs["x"].reshape(1000, 10)
    machine.largest_allocation = 100_000
    with pytest.raises(UserError, match=r'"wide" \(InnerProduct\): out of memory.* 400,000 bytes'):
        net.forward()
    with pytest.raises(UserError, match=r'"wide" \(InnerProduct\).* 14\.9 GiB.* 8 GiB'):
        build(inputs(x=(10**6, 1)) + learned("InnerProduct", "x", "wide", 4000), engine("float32"))


def test_the_first_usable_device_is_found():
    machine.gpus, machine.busy = 3, (0, 2)
    assert [devices.check_device(n) for n in range(-1, 4)] == [False, False, True, False, False]
    assert [devices.find_device(start) for start in range(3)] == [1, 1, -1]


def test_engines_on_two_devices_take_turns():
    nets = [build(WIDE_CASES["average"], create_engine("cuda", device=n)) for n in (0, 1)]
    for value, net in enumerate(nets):
        net.blobs["x"].data = value
    for net in nets:
        net.forward()
    assert [net.blobs["y"].data.max() for net in nets] == [0, 1]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"driver": 0}, "no NVIDIA driver is loaded"),
        ({"driver": 12040}, r"supports CUDA 12.4, which is too old.*\[cuda12\]"),
        ({"gpus": 0}, "no GPU is visible"),
        ({"busy": (0,)}, "GPU 0 cannot be used"),
        ({"major": 7}, "bfloat16 needs compute capability 8.0"),
        ({"missing": ("cublas",)}, r"cublas cannot be loaded.*\[cuda13\]"),
    ],
)
def test_what_is_missing_is_named(settings, message):
    vars(machine).update(settings)
    with pytest.raises(UserError, match=message):
        create_engine("cuda", "bfloat16")
