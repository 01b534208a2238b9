"""What operations derive from weights is kept while they stand still, and is never stale."""

import numpy as np
import pytest

from mpicaffe.engines import shelves
from mpicaffe.engines.shelves import Shelf, kept
from mpicaffe.net.weights import assign
from tests.support.cases import layer, learned
from tests.support.nets import engine, make_net, make_solver

NET = (
    'layer { name: "in" type: "DummyData" top: "x" top: "t" '
    "dummy_data_param { shape { dim: [2, 3] } data_filler { value: 1 } } }"
    + learned("InnerProduct", "x", "frozen", 4, extra="param { lr_mult: 0 }")
    + learned("InnerProduct", "frozen", "y", 3)
    + layer("EuclideanLoss", "y t", "loss")
)
SOLVER = """net: "net.prototxt" base_lr: 0.01 lr_policy: "fixed" snapshot_prefix: "job"
    test_iter: 1 test_interval: 100 test_initialization: false """


def doubled(weights, version=None):
    return kept(
        weights, "doubled", weights.shape, lambda out: np.add(weights, weights, out), version
    )


def is_kept(layer):
    """It also checks that whatever is kept is right."""
    found = [doubled(layer.parameter(0)) for _ in range(3)]
    for array in found:
        assert array is None or np.array_equal(array, 2 * layer.parameter(0))
    return found[1] is found[2] is not None


def test_a_shelf_serves_views_and_what_is_derived_again_until_it_is_dropped():
    weights, used = np.arange(12.0).reshape(3, 4), Shelf.used_bytes
    shelf = Shelf(weights)
    assert doubled(weights) is None
    for view in (weights.T, weights[1:], weights[:2]):
        doubled(view)
        np.testing.assert_array_equal(doubled(doubled(view)), 4 * view)
    assert doubled(weights) is doubled(weights) is not None
    assert doubled(weights, version=1) is None
    del shelf
    assert [doubled(weights), doubled(weights), Shelf.used_bytes] == [None, None, used]


@pytest.mark.parametrize("limit", ["MOST_BYTES", "LARGEST_BYTES"])
def test_memory_is_bounded(limit, monkeypatch):
    monkeypatch.setattr(shelves, limit, 80 + Shelf.used_bytes * (limit == "MOST_BYTES"))
    shelf = Shelf(np.ones(11))
    for count, fits in ((11, False), (10, True)):
        doubled(shelf.array[:count])
        assert (doubled(shelf.array[:count]) is not None) == fits


def test_nothing_is_kept_while_a_user_holds_any_view_of_the_weights():
    product = make_net(NET).nodes[1].layer
    assert is_kept(product)
    row = product.blobs[0].data[1]
    assert not is_kept(product)
    row += 1
    del row
    assert is_kept(product)
    assign(product, 0, np.ones((4, 3)))
    assert is_kept(product)


@pytest.mark.parametrize("options", ["", "ema_decay: 0.5"])
def test_a_solver_drops_what_its_updates_or_a_resume_outdate(folder, options):
    solver = make_solver(SOLVER + options, NET)
    frozen, product = (node.layer for node in solver.net.nodes[1:3])
    tested = solver.test_nets[0].nodes[2].layer
    seen, run = [], product.forward
    product.forward = lambda *blobs: (seen.append((is_kept(frozen), is_kept(product))), run(*blobs))
    for _ in range(2):
        solver.step(2)
        assert is_kept(tested)
        with solver.optimizer.averaged(solver.test_nets):
            assert is_kept(tested)
    assert set(seen) == {(True, False)}
    solver.snapshots.save()
    assign(frozen, 0, np.ones((4, 3)))
    assert is_kept(frozen)
    solver.snapshots.restore("job_iter_4.solverstate.h5")
    assert is_kept(frozen)
    assert not np.all(frozen.parameter(0) == 1)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("sizes", [(33, 700, 5), (49, 3000, 50), (100, 600, 333), (8, 90, 70)])
def test_a_product_has_the_same_bits_with_kept_panels(sizes, threads):
    (m, k, n), random, tuned = sizes, np.random.default_rng(0), engine(threads=threads)
    x, weights = (random.standard_normal((rows, k), np.float32) for rows in (m, n))
    shelf, results = Shelf(weights), np.empty((3, m, n), np.float32)
    for y in results:
        tuned.matmul(x, weights.T, y)
    np.testing.assert_array_equal(results[0], results[2])
    assert bool(shelf.items) == (m > 32 and tuned.has_microkernel)
