"""The kernels of activations, scaling and the like, on the stand-in."""

import itertools

import numpy as np
import pytest

from mpicaffe.engines.layout import NARROW_BITS, Layout
from mpicaffe.engines.operations.pointwise import ActivationSpec, ScalingSpec
from tests.support.gpu_checks import build, engine, reference
from tests.support.gpu_fixtures import needs_compiler, stand_in  # noqa: F401
from tests.support.gpu_layer_cases import CASES
from tests.support.results import assert_close

pytestmark = needs_compiler


@pytest.mark.parametrize("name", CASES)
def test_images_stay_in_16_bits_in_both_directions(name):
    net = build("force_backward: true\n" + CASES[name], engine("bfloat16"))
    net.forward()
    net.backward()
    given = net.nodes[0].top
    for blob in {blob for node in net.nodes for blob in node.top if blob not in given}:
        if blob.count > 1 and blob.layout is Layout.CHANNELS_LAST:
            for storage in (blob.values, blob.grads):
                assert set(storage.formats) <= {(Layout.CHANNELS_LAST, NARROW_BITS)}
    assert all(blob.format.dtype == NARROW_BITS for blob in net.outputs.values())


def scaled(on, spec):
    random, op = np.random.default_rng(0), on.prepare(spec)

    def noise(shape, layout=Layout.C_ORDER):
        values = random.normal(size=np.prod(shape, dtype=int))
        return layout.view(on.from_host(values.astype(on.dtype)), shape)

    x, y, dy = (noise(spec.shape, spec.layout) for _ in range(3))
    factors, shifts, *gradients = (noise(spec.shape[spec.start : spec.stop]) for _ in range(4))
    op.forward(x, factors, shifts, y)
    op.backward(x, factors, dy, dy, *gradients)
    return [on.to_host(array) for array in (y, dy, *gradients)]


@pytest.mark.parametrize("layout", Layout)
@pytest.mark.parametrize(
    "shape", [(3, 4, 5, 2), (2, 1, 6, 4), (1, 3, 1, 2), (0, 4, 2, 2), (2, 1100)]
)
def test_factors_may_span_any_axes(shape, layout):
    for start, stop in itertools.combinations_with_replacement(range(len(shape) + 1), 2):
        spec = ScalingSpec(shape, layout, start, stop, negatives_only=start == 1)
        for pair in zip(scaled(engine("float32"), spec), scaled(reference(), spec), strict=True):
            assert_close(*pair)


@pytest.mark.parametrize(
    "spec",
    [
        *map(ActivationSpec, ("sigmoid", "tanh", "swish", "elu", "softplus", "abs")),
        ActivationSpec("clip", -1, 6),
        ActivationSpec("relu6", 0),
        ActivationSpec("relu6", 0.25),
    ],
)
def test_activations_are_right_at_their_kinks_and_far_out(spec):
    def results(on):
        values = np.array([-1e4, -100, -7, -1, -1e-6, 0, 1e-6, 1, 6, 7, 100, 1e4, np.nan], on.dtype)
        x, y, dx = (on.from_host(each) for each in (values, values.copy(), np.ones_like(values)))
        op = on.prepare(spec)
        op.forward(x, y)
        op.backward(y if spec.function in ("sigmoid", "tanh", "relu6") else x, dx, dx)
        return on.to_host(y), on.to_host(dx)

    np.testing.assert_allclose(results(engine("float32")), results(reference()), 1e-6, 1e-6)
