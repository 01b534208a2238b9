"""Winograd's algorithm on other than the common filters, and with weights in blocks or kept."""

import numpy as np
import pytest

from mpicaffe.engines.cpu.convolution import winograd_choice, winograd_passes, winograd_transforms
from mpicaffe.engines.operations import ConvolutionSpec
from mpicaffe.engines.shelves import Shelf
from tests.support.nets import engine, make_net
from tests.support.results import assert_close
from tests.support.special_values import RELU, check_not_finite, convolution, noise, passes
from tests.support.threads import threads_even_for_little_work  # noqa: F401


def case(algorithm, shape, options, *, is_slow=True):
    marks = [pytest.mark.slow] * is_slow  # each algorithm takes seconds to compile
    return pytest.param(f"Winograd {algorithm}", shape, options, id=algorithm, marks=marks)


FILTERS = pytest.mark.parametrize(
    ("algorithm", "shape", "options"),
    [
        case("F(6, 7)", (2, 64, 17, 16), "kernel_size: [7, 1] pad: [3, 0]", is_slow=False),
        case("F(4, 3)", (3, 64, 15, 16), "kernel_size: [1, 3] pad: [0, 1]"),
        case("F(6, 5)", (2, 67, 15, 18), "kernel_size: [1, 5] pad: [0, 2]"),
        case("F(4, 3) x F(5, 2)", (2, 64, 16, 19), "kernel_size: [3, 2] pad: 1"),
        case("F(2, 7)", (1, 64, 14, 13), "kernel_size: 7"),
        case("F(4, 9) on stacked frames", (1, 32, 14, 20), "kernel_size: 9 pad: 4"),
    ],
)


def assert_agrees(text, x, *engines):
    expected = passes(text, engine("reference"), x)
    for on in engines:
        found = passes(text, on, x)
        np.testing.assert_array_equal(found[0]["y"] == 0, expected[0]["y"] == 0)
        for arrays, wanted in zip(found, expected, strict=True):
            for key in wanted:
                assert_close(arrays[key], wanted[key], 5e-5, what=key)


def sparse(shape):
    images = np.zeros(shape)
    images[:, :, 1:3, 2:5] = images[-1, :, -1, -2] = 1
    return images * noise(shape)


@FILTERS
@pytest.mark.parametrize("kind", ["Convolution", "Deconvolution"])
def test_it_agrees_with_the_reference_and_keeps_its_zeros(algorithm, shape, options, kind):
    text = convolution(shape, f"num_output: 64 {options}", kind)
    assert make_net(text).steps[1].implementation == algorithm
    assert_agrees(text, noise, engine(), engine(threads=3))
    assert_agrees(text, sparse, engine())


@FILTERS
def test_it_agrees_with_its_weights_in_blocks(monkeypatch, algorithm, shape, options):
    monkeypatch.setattr(winograd_passes, "works_in_blocks", lambda *_: True)
    assert_agrees(convolution(shape, f"num_output: 112 {options}"), noise, engine(threads=2))


@FILTERS
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_values_that_are_not_finite_pass_as_through_the_reference(algorithm, shape, options, value):
    check_not_finite(convolution(shape, f"num_output: 64 {options}") + RELU, engine(), value)


@pytest.mark.parametrize(
    "pair", [*winograd_choice._TILES.items(), *winograd_choice._LINE_TILES.items()]
)
def test_each_algorithms_matrices_make_a_correlation(pair):
    r, m = pair
    both = winograd_transforms.matrices(winograd_transforms.Tiling((m,), (r,)))
    tile, weights = noise(m + r - 1), noise(r)
    found = both.outputs[0].T @ ((both.weights[0] @ weights) * (both.inputs[0] @ tile))
    assert_close(found, np.correlate(tile, weights), 1e-5)


@pytest.mark.parametrize(
    ("in_blocks", "shape", "outputs"),
    [(True, (1, 270, 11, 12), 400), (True, (3, 400, 8, 8), 270), (False, (9, 270, 8, 8), 400)],
)
def test_threads_share_out_the_channels_if_tiles_are_few(in_blocks, shape, outputs):
    text = convolution(shape, f"num_output: {outputs} kernel_size: 3 pad: 1 group: 2")
    plan = make_net(text, threads=4).nodes[1].layer.op._backward
    assert (plan.blocks > 0, plan.groups[0][2].slices > 1) == (in_blocks, True)
    assert_agrees(text, noise, engine(), engine(threads=4))


@pytest.mark.parametrize("images", [1, 5])
@pytest.mark.parametrize("threads", [1, 2])
def test_kept_weights_give_the_same_bits(images, threads):
    spec = ConvolutionSpec((images, 200, 12, 12), 136, 1, (3, 3), (1, 1), (1, 1), (1, 1), False)
    op, weights = engine(threads=threads).prepare(spec), np.float32(noise(spec.weight_shape))
    x, *results = (
        op.layout.view(np.float32(noise(np.prod(shape))), shape)
        for shape in (spec.input_shape, *[spec.output_shape] * 3)
    )
    shelf = Shelf(weights)
    for y in results:
        op.forward(x, weights, None, y)
        np.testing.assert_array_equal(y, results[0])
    assert [kept is not None for _, kept in shelf.items.values()] == [True]
