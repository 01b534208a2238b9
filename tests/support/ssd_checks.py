"""Comparing a net of ssd_cases.py with its recorded results."""

import json

import numpy as np
import pytest

from tests.support import ssd_cases
from tests.support.paths import FIXTURES

RECORDED = np.load(FIXTURES / "ssd.npz")


def compare(case, net):
    parameters = {node.name: node.layer.blobs[0] for node in net.nodes if node.layer.blobs}
    ssd_cases.fill(case, net.blobs, parameters)
    net.forward()
    net.backward()
    found = ssd_cases.results(net.blobs, parameters)
    assert {f"{case}/{name}" for name in found} == {k for k in RECORDED if k.startswith(f"{case}/")}
    for name, value in found.items():
        expected = RECORDED[f"{case}/{name}"]
        if name.endswith(".json"):
            for ours, theirs in zip(*(json.loads(str(v)) for v in (value, expected)), strict=True):
                assert ours.pop("bbox") == pytest.approx(theirs.pop("bbox"), abs=0.011)
                assert ours == pytest.approx(theirs)
        elif name.endswith(".txt"):
            assert str(value) == str(expected)
        else:
            assert value.shape == expected.shape
            np.testing.assert_allclose(value, expected, rtol=1e-4, atol=1e-5, err_msg=name)
