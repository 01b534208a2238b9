"""Comparing a training run with one that was recorded from the real Caffe."""

import json
import re

import pytest

from tests.support import cases
from tests.support.paths import FIXTURES
from tests.support.results import assert_close, recorded, saved

NUMBER = re.compile(r"\d[\d.]*(?:e[-+]\d+)?")


def solver_text(name, weights=True):
    start = f' weights: "{FIXTURES}/start.caffemodel" ' if weights else " "
    return cases.SOLVER_COMMON + cases.SOLVER_CASES[name] + start


def caffe_log(name):
    return json.loads((FIXTURES / "logs.json").read_text())[name]


def assert_weights_match(path, name):
    actual, expected = saved(path), recorded("solvers.npz", f"{name}/")
    assert expected.keys() - actual.keys() <= {"borrower/0"}  # HDF5 keeps only the owner's
    for key, array in actual.items():
        assert_close(array, expected[key], 1e-4, key)


def assert_same_log(messages, expected, whole=True):
    """The same result lines in the same order, with numbers equal to four digits."""
    lines = [match[0] for match in map(re.compile(cases.RESULT_LINE).match, messages) if match]
    lines = [re.sub(cases.SPEED, "", line) for line in lines][: None if whole else len(expected)]
    assert [NUMBER.sub("#", line) for line in lines] == [NUMBER.sub("#", line) for line in expected]
    for line, wanted in zip(lines, expected, strict=True):
        found, wanted = ([float(text) for text in NUMBER.findall(each)] for each in (line, wanted))
        assert found == pytest.approx(wanted, rel=1e-4), line
