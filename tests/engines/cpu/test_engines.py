"""The tuned engines against the reference, on every named blob."""

import os

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mpicaffe.core.context import EVERYTHING
from mpicaffe.engines import create_engine, operations
from mpicaffe.engines.cpu import gemm, jit, packing, vector_ir
from tests.support import cases
from tests.support.cases import inputs, layer
from tests.support.marks import slow
from tests.support.nets import benchmark_net, engine, make_net, parameters
from tests.support.paths import TESTS
from tests.support.processes import PYTHON, execute
from tests.support.results import assert_close, assert_same_bits
from tests.support.threads import threads_even_for_little_work  # noqa: F401

sizes = st.integers
channel_counts = st.sampled_from([1, 2, 3, 7, 16, 17, 32, 40])


def results(text, name, dtype, threads=1):
    net = make_net("force_backward: true\n" + text, name, dtype, threads=threads)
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
    for threads in (1, 3):
        for key, array in results(text, "tuned", dtype, threads).items():
            assert_close(array, expected[key], tolerance, what=f"{threads} thread(s): {key}")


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


@settings(max_examples=15)
@given(
    channel_counts.filter(lambda count: count > 1),
    st.lists(st.sampled_from([1, 2, 3, 3, 3, 5]), min_size=2, max_size=2),
    st.lists(sizes(1, 3), min_size=2, max_size=2),
    st.lists(sizes(0, 3), min_size=2, max_size=2),
    st.sampled_from([(2, 5, 6), (1, 9, 5), (3, 30, 31)]),
    st.sampled_from(["float32", "float64"]),
)
def test_depthwise_convolutions_agree(channels, kernel, stride, pad, images, dtype):
    options = f"kernel_size: {kernel} stride: {stride} pad: {pad} bias_term: {channels != 16}"
    shape = (images[0], channels, *images[1:])
    text = cases.convolution_net(shape, f"num_output: {channels} group: {channels} {options}")
    text += cases.layer("ReLU", "y", "y", name="relu") * (channels < 10)
    assert make_net(text).steps[1].implementation == "depthwise"
    assert_engines_agree(text, dtype, 1e-5)


def test_an_unfolded_convolution_of_several_pieces_agrees():
    options = "num_output: 6 kernel_size: 4 pad: 2 group: 2"
    assert_engines_agree(cases.convolution_net((5, 32, 21, 20), options), "float64", 1e-9)


@pytest.mark.parametrize(
    ("algorithm", "shape", "options"),
    [
        ("F(4, 3)", (9, 16, 32, 31), "num_output: 32 kernel_size: 3 pad: 1"),
        ("F(4, 3)", (5, 40, 8, 7), "num_output: 150 kernel_size: 3 pad: [1, 3] group: 2"),
        ("F(5, 3)", (7, 144, 12, 17), "num_output: 80 kernel_size: 3 bias_term: false"),
        ("F(4, 5)", (20, 20, 12, 12), "num_output: 50 kernel_size: 5"),
        ("F(4, 5)", (2, 70, 27, 11), "num_output: 9 kernel_size: 5 pad: [2, 6]"),
    ],
)
def test_winograd_convolutions_agree(algorithm, shape, options):
    text = cases.convolution_net(shape, options)
    assert make_net(text).steps[1].implementation == f"Winograd {algorithm}"
    assert_engines_agree(text, tolerance=3e-5)


lengths = st.sampled_from([1, 2, 7, 16, 33, 50, 64, 130, 600])


@settings(max_examples=150)
@given(
    lengths,
    lengths,
    lengths,
    st.lists(st.booleans(), min_size=5, max_size=5),
    sizes(0, 2),
    sizes(1, 3),
)
def test_matrix_products_agree(m, n, k, choices, addend_axes, threads):
    turn_left, turn_right, gaps, relu, packed = choices
    random = np.random.default_rng(0)

    def matrix(rows, columns, turned=False):
        if turned:
            return matrix(columns, rows).T
        return random.normal(size=(rows, columns + 3 * gaps)).astype(np.float32)[:, :columns]

    left, right, out = matrix(m, k, turn_left), matrix(k, n, turn_right), matrix(m, n)
    addend = [None, matrix(1, n)[0], out][addend_axes]
    expected = left.astype(float) @ right + (0 if addend is None else addend)
    beyond = out.base[:, n:].copy()
    if packed:
        right = packing.pack_whole(threads, right)
    gemm.matmul(threads, left, right, out, addend, relu)
    assert_close(out, np.maximum(expected, 0) if relu else expected, 1e-5)
    np.testing.assert_array_equal(out.base[:, n:], beyond)


@pytest.mark.parametrize(("n", "k"), [(33, 5), (50, 64), (1031, 3077)])
def test_a_single_row_gets_each_result_from_its_own_weights(n, k):
    random = np.random.default_rng(0)
    row, weights = random.normal(size=(1, k)).astype("f"), random.normal(size=(n, k)).astype("f")
    expected = row.astype(float) @ weights.T
    weights[7, 0], expected[0, 7] = np.nan, np.nan
    results = np.zeros((2, 1, n), "f")
    for threads, out in zip((1, 3), results, strict=True):
        gemm.matmul(threads, row, weights.T, out, None, False)
    np.testing.assert_allclose(results[0], expected, atol=1e-5 * k**0.5)
    np.testing.assert_array_equal(*results)


def test_threads_work_without_openmp(monkeypatch):
    monkeypatch.setattr(jit, "openmp_launcher", lambda: 0)
    assert_engines_agree(cases.LAYER_CASES["residual_block"])


def test_a_missing_openmp_is_named_where_it_matters(monkeypatch, logged):
    monkeypatch.setattr("mpicaffe.engines.cpu.engine.openmp_launcher", lambda: 0)
    create_engine(threads=1)
    assert not logged.text
    create_engine(threads=2)
    assert "libgomp1 (apt)" in logged.text


def test_portable_is_the_tuned_engine():
    assert type(create_engine("portable")) is type(create_engine("tuned"))


def test_a_team_that_is_short_of_threads_does_every_part():
    script = (
        "import numpy; from mpicaffe.engines.cpu.copying import _clear\n"
        "ones = numpy.ones(999, 'f'); _clear(5, ones); print(ones.sum())"
    )
    assert execute([PYTHON, "-c", script], env=os.environ | {"OMP_THREAD_LIMIT": "2"}) == "0.0\n"


@pytest.mark.parametrize("name", ["reference", "tuned"])
@pytest.mark.parametrize("case", [*slow("resnet20", "squeezenet"), *cases.LAYER_CASES])
def test_sharing_memory_between_blobs_changes_no_result(case, name):
    text = cases.LAYER_CASES.get(case) or benchmark_net(case)

    def run(visible):
        net = make_net("force_backward: true\n" + text, name, visible=visible)
        random = np.random.default_rng(0)
        sources = {key: net.blobs[key] for key in net.nodes[0].layer.param.top if key != "label"}
        blobs = sources | net.outputs | parameters(net)
        for _ in range(2):
            for blob in blobs.values():
                blob.data[...] = random.uniform(0.01, 0.02, blob.shape)
                blob.diff[...] = random.normal(size=blob.shape)
            net.forward()
            net.backward()
        return {key: np.stack([blob.data, blob.diff]) for key, blob in blobs.items()}

    assert_same_bits(run(visible=()), run(visible=EVERYTHING))


@settings(max_examples=60)
@given(
    channel_counts | st.sampled_from([28, 60, 140]),
    sizes(1, 4),
    sizes(1, 4),
    sizes(0, 3),
    sizes(0, 6),
    st.sampled_from(["MAX", "AVE"]),
)
def test_poolings_agree(channels, kernel, stride, pad, room, method):
    options = f"pool: {method} kernel_size: {kernel} stride: {stride} pad: {min(pad, kernel - 1)}"
    assert_engines_agree(cases.pooling_net((2, channels, kernel + room, kernel + 2), options))


@pytest.mark.parametrize("top", ["x", "y"])
def test_dropouts_of_several_blocks_agree(top):
    assert_engines_agree(inputs(x=(3, 7, 19, 23)) + layer("Dropout", "x", top, name="drop"))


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


@pytest.mark.parametrize(
    "name", ["lenet", "cifar_quick", "resnet20", *slow("squeezenet", "mobilenet")]
)
def test_whole_nets_agree(name):
    text = benchmark_net(name)
    # In float32, rounding flips a few ReLUs, and the gradients differ there.
    assert_engines_agree(text, "float64", 1e-9)


@pytest.mark.parametrize("rule", ["sgd", "adam"])
@pytest.mark.parametrize("in_two_parts", [False, True])
def test_a_table_updates_each_of_its_runs_and_nothing_between(rule, in_two_parts):
    spec = operations.UpdateSpec(rule, l1=False, momentum=0.9, square_decay=0.99, delta=1e-8)
    runs = [(0, 5, 1.0, 1.0), (16, 70, 2.0, 0.0), (112, 35, 0.5, 3.0)]
    expected = np.random.default_rng(0).random((4, 160), np.float32)
    weights, gradient, *history = actual = expected.copy()
    addend = np.linspace(-1, 1, 160, dtype=np.float32) if in_two_parts else None
    for start, size, lr_mult, decay_mult in runs:
        w, g, *h = expected[:, start : start + size]
        g += addend[start : start + size] if in_two_parts else 0
        engine("reference").prepare(spec).apply(w, g, h, 0.5, 0.1 * decay_mult, 0.01 * lr_mult)
    op = engine(threads=3).prepare(spec)
    op.apply_table(op.tabulate(runs), weights, gradient, history, 0.5, 0.1, 0.01, addend=addend)
    assert_close(actual, expected, 1e-6)


def test_in_place_chains_are_fused_only_on_the_tuned_engine():
    text = cases.LAYER_CASES["chain_batch_norm_scale_relu"]
    assert [len(step.nodes) for step in make_net(text).steps] == [1, 1, 3]
    assert [len(step.nodes) for step in make_net(text, "reference").steps] == [1] * 5
    assert len(make_net(cases.LAYER_CASES["chain_convolution_relu"]).steps) == 2


@pytest.mark.slow
@pytest.mark.parametrize("features", ["", "+avx,+avx2,+fma"])
def test_kernels_are_right_on_lesser_processors(features):
    if features and not vector_ir.HAS_AVX512:
        pytest.skip("this processor has no more than AVX2, which the other tests cover")
    target = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features}
    layers = "matches_caffe and tuned-float32 and (pooling_max_p or lrn- or chain or groups)"
    pick = f"({layers}) or (winograd and shape1) or matrix_products"
    files = [__file__, TESTS / "layers" / "test_against_caffe.py"]
    assert "9 passed" in execute(
        [PYTHON, "-m", "pytest", "-q", *files, "-k", pick], env=os.environ | target
    )
