"""SSD's layers on the stand-in for a GPU."""

import pytest

from tests.support import gpu_checks, ssd_cases
from tests.support.gpu_fixtures import needs_compiler, stand_in  # noqa: F401
from tests.support.marks import slow
from tests.support.ssd_checks import case_text, compare

pytestmark = needs_compiler
QUICK = ("permute", "normalize_pixels_gains", "loss", "judge")


@pytest.mark.parametrize("case", [*QUICK, *slow(*sorted(set(ssd_cases.CASES).difference(QUICK)))])
def test_a_layer_gives_the_forks_results(case):
    ssd_cases.write_lists()
    compare(case, gpu_checks.build(case_text(case), gpu_checks.engine("float32")))
