"""Products that skip zeros give what dense ones give."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mpicaffe.engines.cpu import gemm, sparse_product, vector_ir
from tests.support.nets import engine
from tests.support.results import assert_close
from tests.support.threads import threads_even_for_little_work  # noqa: F401

pytestmark = pytest.mark.skipif(not vector_ir.HAS_AVX2, reason="products go to BLAS")
lengths = st.sampled_from([2, 7, 40, 64, 65, 96, 130, 200, 530, 800])


def matrix(random, rows, columns, density=1.0, turned=False, gaps=False):
    if turned:
        return matrix(random, columns, rows, density, gaps=gaps).T
    shape = (rows, columns + 3 * gaps)
    values = random.standard_normal(shape, "f") * (random.random(shape, "f") < density)
    return values[:, :columns]


def skipping(side, threads, *arguments):
    """A product that skips the zeros of that side, if it can, whatever it costs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gemm, "_LEAST_SPARSE", 0)
        patch.setattr(gemm, "_FEW_ROWS", 0)
        cost = {side == "right": 0, side == "left": 0.5}
        patch.setattr(sparse_product, "relative_cost", lambda *given: cost[given[-1]])
        engine(threads=threads).matmul(*arguments)


@settings(max_examples=70)
@given(
    st.tuples(lengths, lengths, lengths).filter(lambda sizes: np.prod(sizes) < 3e7),
    st.lists(st.booleans(), min_size=4, max_size=4),
    st.sampled_from(["left", "right", "packed"]),
    st.integers(0, 2),
    st.sampled_from([0.02, 0.5, 1]),
    st.sampled_from([1, 3]),
)
def test_any_product_agrees(sizes, choices, side, addend_axes, density, threads):
    (m, n, k), (turn_left, turn_right, gaps, relu) = sizes, choices
    if side == "right":
        addend_axes, relu = 0, False
    random = np.random.default_rng(0)
    left = matrix(random, m, k, density, turn_left, gaps)
    right = matrix(random, k, n, density, turn_right, gaps)
    out = matrix(random, m, n, gaps=gaps)
    addend = [None, matrix(random, 1, n)[0], out][addend_axes]
    expected = left.astype(float) @ right + (0 if addend is None else addend)
    beyond = out.base[:, n:].copy()
    if side == "packed":
        side, right = "left", engine().pack(right)
    skipping(side, threads, left, right, out, addend, relu)
    assert_close(out, np.maximum(expected, 0) if relu else expected, 1e-5)
    np.testing.assert_array_equal(out.base[:, n:], beyond)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("turned", [False, True])
def test_zeros_and_values_that_are_not_finite_come_out_as_in_a_dense_product(side, turned):
    random = np.random.default_rng(0)
    left, right = (matrix(random, *shape, 0.4, turned) for shape in ((150, 140), (140, 170)))
    left[5], right[:, 9] = 0, 0
    left[3, 63], left[149, 139], left[20, 0] = np.nan, np.inf, 1e30
    right[64, 100], right[139, 169], right[31, 95] = np.nan, -np.inf, np.inf
    out = np.empty((150, 170), "f")
    skipping(side, 1, left, right, out)
    with np.errstate(invalid="ignore"):
        expected = np.einsum("ik,kj->ij", left.astype(float), right)
    np.testing.assert_array_equal(out == 0, expected == 0)
    np.testing.assert_allclose(out, expected, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize(
    "densities, expected", [((1, 1), []), ((0.3, 1), [400]), ((1, 0.3), [500]), ((0.3, 0.1), [500])]
)
def test_the_operand_with_more_zeros_is_skipped_if_it_has_enough(densities, expected, monkeypatch):
    rows, random = [], np.random.default_rng(0)
    monkeypatch.setattr(sparse_product, "multiply", lambda *given: rows.append(given[-1][0]))
    left, right = (
        matrix(random, 400, 300, densities[0], True),
        matrix(random, 300, 500, densities[1]),
    )
    engine().matmul(left, right, np.empty((400, 500), "f"))
    assert rows == expected
