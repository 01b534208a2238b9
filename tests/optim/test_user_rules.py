"""The rate policies and update rules of plugins. test_recipe.py trains with a whole one."""

import math

import numpy as np
import pytest

import mpicaffe
from mpicaffe.errors import UserError
from mpicaffe.formats.schema import SolverParameter
from mpicaffe.layers.base import LAYERS
from mpicaffe.optim.rules import RULES
from mpicaffe.optim.schedule import RATE_POLICIES, Schedule
from tests.support.cases import layer
from tests.support.jobs import BASIC, NET
from tests.support.nets import make_net, make_solver
from tests.support.results import assert_close

pytestmark = pytest.mark.usefixtures("folder")


@pytest.fixture(autouse=True)
def _unregister(monkeypatch):
    for registry in (RULES, RATE_POLICIES, LAYERS):
        monkeypatch.setattr(registry, "_entries", dict(registry._entries))


def test_a_policy_reads_any_field_and_gets_the_warm_up_and_the_floor(logged):
    mpicaffe.register_lr_policy("own")(lambda param, iteration: param.gamma - iteration)
    param = SolverParameter(lr_policy="own", base_lr=8, gamma=6, warmup_iter=2, min_lr=2)
    assert list(map(Schedule(param).rate, range(6))) == [2, 4, 4, 3, 2, 2]
    assert "ignored" not in logged.text


@pytest.mark.parametrize("rate", [None, -1, math.nan, math.inf, "0.1"])
def test_a_policy_must_give_a_rate(rate):
    mpicaffe.register_lr_policy("own")(lambda param, iteration: rate)
    with pytest.raises(UserError, match=f'"own" gives {rate!r} at iteration 3'):
        Schedule(SolverParameter(lr_policy="own")).rate(3)


def test_a_built_in_policy_cannot_be_replaced():
    with pytest.raises(UserError, match='"cosine" is already registered'):
        mpicaffe.register_lr_policy("cosine")


def test_a_rule_gets_arrays_in_the_blobs_shape_and_leaves_its_step_as_the_diff():
    shapes = []

    @mpicaffe.register_solver("Halve")
    class Halve(mpicaffe.Solver):
        def update_weights(self, weights, gradient, history, rate, decay):
            shapes.append({array.shape for array in (weights, gradient, *history)})
            weights /= 2

    solver = make_solver(BASIC + 'type: "Halve" snapshot_diff: true', NET)
    blobs = [parameter.blob for parameter in solver.net.space.learned.parameters]
    halves = [blob.data / 2 for blob in blobs]
    solver.step(1)
    assert shapes == [{blob.shape} for blob in blobs]
    for blob, half in zip(blobs, halves, strict=True):
        assert np.array_equal(blob.data, half)
        assert_close(blob.diff, half)


def test_a_rule_that_returns_new_weights_is_refused():
    @mpicaffe.register_solver("Returns")
    class Returns(mpicaffe.Solver):
        def update_weights(self, weights, gradient, history, rate, decay):
            return weights - rate * gradient

    with pytest.raises(UserError, match="must change the weights in place"):
        make_solver(BASIC + 'type: "Returns"', NET).step(1)


@pytest.mark.parametrize("kind", ["HardSwish", "Pad", "SegmentationData"])
def test_a_plugin_keeps_a_layer_type_that_the_first_release_left_free(kind):
    @mpicaffe.register_layer(kind)
    class Seven(mpicaffe.Layer):
        def reshape(self, bottom, top):
            top[0].reshape(1)

        def forward(self, bottom, top):
            top[0].data[...] = 7

    net = make_net(layer(kind, "", "x"))
    net.forward()
    assert net.blobs["x"].data == 7


def test_a_plugin_may_have_its_own_adamw_but_only_one():
    class Still(mpicaffe.Solver):
        def compute_update(self, gradient, history, rate):
            return 0 * gradient

    mpicaffe.register_solver("AdamW")(Still)
    solver = make_solver(BASIC + 'type: "AdamW"', NET)
    before = solver.net.space.values.copy()
    solver.step(1)
    assert np.array_equal(solver.net.space.values, before)
    with pytest.raises(UserError, match='"AdamW" is already registered'):
        mpicaffe.register_solver("AdamW")(Still)
