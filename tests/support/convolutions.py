"""Checking one algorithm for convolution against the reference."""

import numpy as np
from hypothesis import strategies as st

from tests.support.nets import engine
from tests.support.results import assert_close


def pairs(least, most):
    return st.tuples(st.integers(least, most), st.integers(least, most))


def both_passes(op):
    """The result and the gradients, in arrays that held NaN."""
    spec, random = op.spec, np.random.default_rng(0)

    def array(shape):
        made = op.layout.view(op.engine.zeros(int(np.prod(shape))), shape)
        made[...] = random.normal(size=shape)
        return made

    x, dx, y, dy = map(array, [spec.input_shape] * 2 + [spec.output_shape] * 2)
    weights, dweights = random.normal(size=(2, *spec.weight_shape)).astype(x.dtype)
    y[...] = dx[...] = dweights[...] = np.nan
    op.forward(x, weights, array((spec.outputs,)) if spec.bias else None, y)
    op.backward(x, weights, dy, dx, dweights)
    return y, dx, dweights


def assert_agrees(algorithm, spec):
    expected = both_passes(engine("reference").prepare(spec))
    found = both_passes(algorithm(spec, engine("tuned", threads=3)))
    for actual, wanted in zip(found, expected, strict=True):
        assert_close(actual, wanted, 3e-5)
