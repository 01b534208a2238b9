"""The tuned engines against the reference, on every named blob."""

import os
import re
from pathlib import Path

import cases
import numpy as np
import pytest
from cases import inputs, layer
from helpers import PYTHON, TESTS, assert_close, engine, execute, make_net, parameters
from hypothesis import given, settings
from hypothesis import strategies as st

sizes = st.integers
channel_counts = st.sampled_from([1, 2, 3, 7, 16, 17, 32, 40])


def results(text, name, dtype):
    net = make_net("force_backward: true\n" + text, name, dtype)
    random = np.random.default_rng(0)
    blobs = net.blobs | parameters(net)
    for key in (*net.nodes[0].layer.param.top, *parameters(net)):
        if key != "label" and not (blobs[key].data.any() or "_bn/" in key):
            blobs[key].data[...] = random.normal(size=blobs[key].shape)
    for _ in range(2):  # the second pass adds to the parameters' gradients
        net.forward()
        for blob in net.outputs.values():
            blob.diff[...] = random.normal(size=blob.shape)
        net.backward()
    return {
        (key, side): getattr(blob, side) for key, blob in blobs.items() for side in ("data", "diff")
    }


def assert_engines_agree(text, dtype="float32", tolerance=1e-4):
    expected = results(text, "reference", "float64")
    for name in ("tuned", "portable"):
        for key, array in results(text, name, dtype).items():
            assert_close(array, expected[key], tolerance, what=f"{name}: {key}")


@st.composite
def convolutions(draw):
    groups = draw(st.sampled_from([1, 1, 1, 2, 5]))
    axes = [
        [draw(sizes(*span)) for _ in "hw"] for span in ((1, 5), (1, 3), (0, 3), (1, 2), (0, 14))
    ]
    kernel, stride, pad, dilation, room = axes
    image = [d * (k - 1) + 1 + r for k, d, r in zip(kernel, dilation, room, strict=True)]
    options = (
        f"num_output: {groups * draw(channel_counts)} group: {groups} kernel_size: {kernel} "
        f"stride: {stride} pad: {pad} dilation: {dilation} bias_term: {draw(st.booleans())}"
    )
    return cases.convolution_net(
        (draw(sizes(1, 3)), groups * draw(channel_counts), *image), options
    )


@settings(max_examples=80)
@given(convolutions())
def test_convolutions_agree(text):
    assert_engines_agree(text)


def test_a_convolution_of_several_pieces_agrees():
    options = "num_output: 6 kernel_size: 5 pad: 2 group: 2"
    assert_engines_agree(cases.convolution_net((3, 32, 21, 20), options))


@settings(max_examples=60)
@given(
    channel_counts,
    sizes(1, 4),
    sizes(1, 4),
    sizes(0, 3),
    sizes(0, 6),
    st.sampled_from(["MAX", "AVE"]),
)
def test_poolings_agree(channels, kernel, stride, pad, room, method):
    options = f"pool: {method} kernel_size: {kernel} stride: {stride} pad: {min(pad, kernel - 1)}"
    assert_engines_agree(cases.pooling_net((2, channels, kernel + room, kernel + 2), options))


@settings(max_examples=30)
@given(channel_counts, sizes(0, 5))
def test_lrns_agree(channels, half):
    shape = (2, channels, 3, 2)
    assert_engines_agree(
        cases.single_layer_net("LRN", shape, "lrn_param", f"local_size: {2 * half + 1}")
    )


@settings(max_examples=30)
@given(channel_counts | st.just(600), st.lists(sizes(2, 9), max_size=3), st.booleans())
def test_batch_norm_chains_agree(channels, spatial, relu):
    text = inputs(x=(5, channels, *spatial)) + layer("BatchNorm", "x", "y", name="y_bn")
    text += layer("Scale", "y", "y", cases.AFFINE) + relu * layer("ReLU", "y", "y", name="relu")
    assert_engines_agree(text)


def test_batch_norm_keeps_its_precision_far_from_zero():
    net = make_net(inputs(x=(50, 3, 40, 40)) + layer("BatchNorm", "x", "y"))
    x = net.blobs["x"].data
    x[...] = np.random.default_rng(0).normal(1000, 1, x.shape)
    net.forward()
    assert_close(net.nodes[1].layer.blobs[1].data, x.var(axis=(0, 2, 3), ddof=1, dtype=float))


@pytest.mark.parametrize("name", ["lenet", "cifar_quick", "resnet20"])
def test_whole_nets_agree(name):
    text = (TESTS.parent / "benchmarks" / "nets" / f"{name}.prototxt").read_text()
    shape = [int(size) for size in re.search(r'source: "(\d+)x(\d+)x(\d+)', text).groups()]
    text = re.sub(r'layer \{ name: "data".*', inputs(data=(2, *shape), label=(2,)), text)
    # In float32, rounding flips a few ReLUs, and the gradients differ there.
    assert_engines_agree(text, "float64", 1e-9)


def test_in_place_chains_are_fused_only_on_the_tuned_engine():
    text = cases.LAYER_CASES["chain_batch_norm_scale_relu"]
    assert [len(step.nodes) for step in make_net(text).steps] == [1, 1, 3]
    assert [len(step.nodes) for step in make_net(text, "reference").steps] == [1] * 5
    assert len(make_net(cases.LAYER_CASES["chain_convolution_relu"]).steps) == 2


def test_the_portable_engine_stays_clear_of_onednn():
    net = make_net(cases.LAYER_CASES["convolution"], "portable")
    assert net.steps[1].implementation != "oneDNN" and engine("portable").name == "portable"


def test_kernels_are_right_on_a_processor_without_wide_vectors(tmp_path):
    options = {
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CPU_FEATURES": "",
        "NUMBA_CACHE_DIR": str(tmp_path),
    }
    pick = "test_matches_caffe and portable-float32 and (pooling_max_p or lrn- or chain or groups)"
    argv = [PYTHON, "-m", "pytest", "-q", str(Path(TESTS, "test_layers.py")), "-k", pick]
    assert "7 passed" in execute(argv, env=os.environ | options)
