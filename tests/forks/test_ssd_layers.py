"""SSD's layers against what the forks' own code computes."""

import re

import numpy as np
import pytest

from tests.support import ssd_cases
from tests.support.nets import make_net, make_solver
from tests.support.ssd_cases import CASES, case_text
from tests.support.ssd_checks import RECORDED, compare


@pytest.fixture(autouse=True)
def _lists(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ssd_cases.write_lists()


@pytest.mark.parametrize("engine", [("tuned", "float32"), ("reference", "float64")])
@pytest.mark.parametrize("case", CASES)
def test_a_layer_gives_the_forks_results(case, engine):
    compare(case, make_net(case_text(case), *engine))


@pytest.mark.parametrize("case", [case for case in CASES if "priors" in case])
def test_priors_are_the_forks_to_the_bit(case):
    net = make_net(case_text(case))
    net.forward()
    np.testing.assert_array_equal(net.blobs["y"].data, RECORDED[f"{case}/y"])


@pytest.mark.parametrize("version", ssd_cases.AP_VERSIONS)
def test_a_test_logs_the_forks_average_precisions(version, logged):
    solver = make_solver(f'{ssd_cases.SOLVER} ap_version: "{version}"', CASES["judge_easy"])
    for net in solver.net, solver.test_nets[0]:
        ssd_cases.fill("judge_easy", net.blobs, {})
    solver.step(1)
    found = re.findall(r"(?:class\d+:|Test net output #\d+: \S+ =) (\S+)", logged.text)
    np.testing.assert_allclose(np.array(found, float), RECORDED[f"score/{version}"], atol=1e-5)
