"""One script's results, against those that the real pycaffe gave."""

import importlib

import pytest
from helpers import assert_close, recorded

from mpicaffe.layers.python_modules import stand_in_for_caffe

stand_in_for_caffe()
tour = importlib.import_module("pycaffe_tour")


@pytest.mark.parametrize("stop", tour.STOPS, ids=lambda stop: stop.__name__)
def test_results_are_those_of_the_real_pycaffe(stop, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found, expected = tour.results(stop), recorded("pycaffe.npz", f"{stop.__name__}/")
    assert found.keys() == expected.keys()
    for name, wanted in expected.items():
        if wanted.dtype.kind == "U":
            assert str(found[name]) == str(wanted), name
        else:
            assert found[name].dtype == wanted.dtype, name
            assert_close(found[name], wanted, what=name)
