"""The step that ends a residual block, which keeps only the signs of its result."""

import numpy as np
import pytest

from mpicaffe.net.plan.batch_norm import ResidualBlockEnd
from tests.support.nets import engine, make_net
from tests.support.residual_cases import CASES, check_residual_blocks
from tests.support.threads import threads_even_for_little_work  # noqa: F401


@pytest.mark.parametrize(("precision", "threads"), [("float32", 3), ("float64", 1)])
@pytest.mark.parametrize("name", CASES)
def test_blocks_match_the_reference(name, precision, threads):
    check_residual_blocks(name, precision, engine("tuned", precision, threads))


def test_a_gradient_that_is_not_finite_passes_the_closed_relus_too():
    found = []
    for name in ("reference", "tuned"):
        net = make_net(CASES["frozen"], name, visible=())
        net.blobs["x"].data[...] = -0.01
        net.blobs["target"].data[0, 0, 0, :2] = np.nan, np.inf
        for node in net.nodes:
            for blob in node.layer.blobs[1:] if node.layer.param.type == "BatchNorm" else ():
                blob.data[...] = 1
        net.forward()
        net.backward()
        found.append(np.isnan(net.blobs["x"].diff))
    assert [len(s.nodes) for s in net.steps if isinstance(s.routine, ResidualBlockEnd)] == [5, 4]
    assert found[0].sum() == 2
    np.testing.assert_array_equal(*found)
