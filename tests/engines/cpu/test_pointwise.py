"""The compiled activations, scaling and LSTM cell, against the reference in float64."""

import os

import numpy as np
import pytest

from mpicaffe.engines.layout import Layout
from mpicaffe.engines.operations.pointwise import ActivationSpec, LSTMCellSpec, ScalingSpec
from tests.support.nets import engine
from tests.support.processes import PYTHON, execute
from tests.support.results import assert_close

TINY = np.logspace(-12, 0, 500)
# Enough values for three threads, and no whole number of vectors.
INPUTS = np.concatenate([np.linspace(-100, 100, 100_001), TINY, -TINY]).astype(np.float32)


def both(spec, threads=3):
    compiled = engine("tuned", "float32", threads).prepare(spec)
    assert compiled.name == "compiled"
    return (compiled, np.float32), (engine("reference", "float64").prepare(spec), np.float64)


@pytest.mark.parametrize(
    ("function", "constant"),
    [("sigmoid", 1), ("tanh", 1), ("swish", 1.7), ("elu", 0.4), ("softplus", 1), ("relu6", 0)],
)
def test_activations_are_right_to_a_few_bits(function, constant):
    values, slopes = [], []
    for op, dtype in both(ActivationSpec(function, constant)):
        x, y, dx = INPUTS.astype(dtype), *np.ones((2, len(INPUTS)), dtype)
        op.forward(x, y)
        op.backward(y if function in ("sigmoid", "tanh", "relu6") else x, dx, dx)
        values.append(y)
        slopes.append(dx)
    np.testing.assert_allclose(*values, rtol=3e-6, atol=1e-11 if function == "swish" else 1e-13)
    np.testing.assert_allclose(*slopes, rtol=0, atol=3e-6)


@pytest.mark.parametrize("negatives_only", [False, True])
@pytest.mark.parametrize("start", [0, 1])
@pytest.mark.parametrize("shape", [(3, 37, 31, 30), (300, 5), (2, 16, 3, 4, 5)])
def test_scaling_is_right_and_the_same_on_any_threads(shape, start, negatives_only):
    spec, results = ScalingSpec(shape, Layout.CHANNELS_LAST, start, 2, negatives_only), []
    for op, dtype in (both(spec, threads=1)[0], *both(spec)):
        random = np.random.default_rng(0)
        x, y, dy = (
            spec.layout.view(random.normal(size=np.prod(shape)).astype(dtype), shape)
            for _ in range(3)
        )
        factors, shifts, *gradients = random.normal(size=(4, *shape[start:2])).astype(dtype)
        op.forward(x, factors, shifts, y)
        op.backward(x, factors, dy, dy, *gradients)
        results.append([y, dy, *gradients])
    for single, threaded, expected in zip(*results, strict=True):
        np.testing.assert_array_equal(single, threaded)
        assert_close(single, expected, 1e-5)


def test_the_lstm_cell_is_right():
    streams, units, results = 700, 37, []
    for op, dtype in both(LSTMCellSpec(units)):
        random = np.random.default_rng(0)
        gates, dsums = random.normal(0, 5, (2, streams, 4 * units)).astype(dtype)
        before, c, h, dh, dc = random.normal(size=(5, streams, units)).astype(dtype)
        op.forward(gates, random.integers(2, size=(streams, 1)).astype(dtype), before, c, h)
        op.backward(gates, before, c, dh, dc, dsums)
        results.append([c, h, dc, dsums])
    for found, expected in zip(*results, strict=True):
        assert_close(found, expected, 1e-5)


@pytest.mark.slow
def test_they_are_right_without_wide_vectors():
    target = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    output = execute([PYTHON, "-m", "pytest", "-q", __file__, "-m", "not slow"], env=target)
    assert " passed, 1 deselected in " in output  # and none was skipped
