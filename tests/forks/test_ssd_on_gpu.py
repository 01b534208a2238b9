"""SSD's layers on the stand-in for a GPU."""

import numpy as np
import pytest

from tests.support import annotated_cases, gpu_checks, ssd_cases
from tests.support.gpu_fixtures import needs_compiler, stand_in  # noqa: F401
from tests.support.marks import slow
from tests.support.nets import make_net
from tests.support.ssd_cases import case_text
from tests.support.ssd_checks import compare

pytestmark = needs_compiler
QUICK = ("permute", "normalize_pixels_gains", "loss", "judge")


@pytest.mark.parametrize("case", [*QUICK, *slow(*sorted(set(ssd_cases.CASES).difference(QUICK)))])
def test_a_layer_gives_the_forks_results(case):
    ssd_cases.write_lists()
    compare(case, gpu_checks.build(case_text(case), gpu_checks.engine("float32")))


def test_annotated_data_gives_what_it_gives_on_the_cpu(folder):
    annotated_cases.write_flat_database()
    text = annotated_cases.data_layer(*annotated_cases.RANDOM["recipe"], batch=2)
    nets, shapes = (gpu_checks.build(text, gpu_checks.engine("float32")), make_net(text)), set()
    for _ in range(8):
        for net in nets:
            net.forward()
        for top in ("data", "label"):
            np.testing.assert_array_equal(*(net.blobs[top].data for net in nets))
        shapes.add(nets[0].blobs["label"].shape)
    assert len(shapes) > 1
