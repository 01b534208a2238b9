"""The step that ends a residual block, on the stand-in."""

import pytest

from mpicaffe.net.plan.batch_norm import ResidualBlockEnd
from tests.support.fake_gpu import machine
from tests.support.gpu_checks import build, engine
from tests.support.gpu_fixtures import needs_compiler, stand_in  # noqa: F401
from tests.support.residual_cases import CASES, check_residual_blocks

pytestmark = needs_compiler


@pytest.mark.parametrize(("precision", "order"), [("float64", 1), ("bfloat16", -1)])
@pytest.mark.parametrize("name", CASES)
def test_blocks_match_the_reference(name, precision, order):
    machine.thread_order = order
    check_residual_blocks(name, precision)


@pytest.mark.parametrize(
    ("name", "layers"),
    [("plain", [5, 4]), ("with a gain", [4, 3]), ("three readers", [4, 4]), ("in groups", [])],
)
def test_the_split_after_a_block_joins_its_step(name, layers):
    steps = build(CASES[name], engine("float32"), visible=()).steps
    assert [len(s.nodes) for s in steps if isinstance(s.routine, ResidualBlockEnd)] == layers
