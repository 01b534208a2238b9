"""Training that diverges stops, and says where."""

import pytest

from mpicaffe.errors import UserError
from tests.support.cases import data_layer, layer, learned
from tests.support.jobs import (
    BASIC,
    probe,
    snapshots,
)
from tests.support.nets import make_solver

pytestmark = pytest.mark.usefixtures("folder")


@pytest.mark.parametrize("after", ["Slow", "Censor"])
def test_a_gradient_that_is_not_finite_is_traced_to_its_layer(after):
    from tests.support.plugins import probes  # noqa: F401

    net = (
        data_layer(4)
        + learned("InnerProduct", "data", "first", 4)
        + learned("InnerProduct", "first", "second", 4)
        + probe("BadGradient", "second", "spoiled")
        + probe(after, "spoiled", "passed", "0 0")
        + learned("InnerProduct", "passed", "score", 3)
        + layer("SoftmaxWithLoss", "score label", "loss")
    )
    with pytest.raises(UserError, match=r'diverged: a gradient.*first in layer "second"'):
        make_solver(BASIC + "max_iter: 8", net).solve()
    assert not snapshots()
