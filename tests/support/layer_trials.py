"""Running the nets of layer_draws.py in mpicaffe."""

import numpy as np
import pytest

from tests.support.layer_draws import fill, net_text
from tests.support.nets import make_net, parameters


def filled_net(name, case, engine="tuned", dtype="float32", in_place=False, **options):
    net = make_net(net_text(case, in_place), engine, dtype, **options)
    fill(name, case, net.blobs, parameters(net))
    return spoiling(net)


def spoiling(net):
    """Make memory that goes back to the pool NaN, so that a layer which still reads it fails."""
    give = net.pool.give

    def spoil(memory):
        memory[...] = np.nan
        give(memory)

    net.pool.give = spoil
    return net


def layer_under_test(net):
    return next(node.layer for node in net.nodes if node.name == "tested")


def assert_gradients_match_differences(name, case, tolerance=1e-5, **options):
    net = filled_net(name, case, dtype="float64", **options)
    random, carried = (np.random.default_rng(0), layer_under_test(net).carried_state())

    def loss():
        net.cursor.rounds = 0  # the same random numbers each time
        for state in carried:
            state[...] = 0.3
        return net.forward()

    loss()
    net.backward()
    learned = {key: blob for key, blob in parameters(net).items() if not key.startswith("weights")}
    for key, blob in learned.items():
        start, direction = blob.data.copy(), random.normal(size=blob.shape)
        blob.data[...] = start + 1e-6 * direction
        above = loss()
        blob.data[...] = start - 1e-6 * direction
        slope = (above - loss()) / 2e-6
        blob.data[...] = start
        terms = blob.diff * direction
        allowed = tolerance * max(np.abs(terms).sum(), 0.01)
        assert slope == pytest.approx(terms.sum(), abs=allowed), (key, name, case)
