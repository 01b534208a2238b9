"""Comparing a stop of pycaffe_tour.py with what the real pycaffe gave."""

import importlib

from mpicaffe.layers.python_modules import stand_in_for_caffe
from tests.support.results import assert_close, recorded

stand_in_for_caffe()
tour = importlib.import_module("tests.support.pycaffe_tour")


def compare(stop):
    found, expected = tour.results(stop), recorded("pycaffe.npz", f"{stop.__name__}/")
    assert found.keys() == expected.keys()
    for name, wanted in expected.items():
        if wanted.dtype.kind == "U":
            assert str(found[name]) == str(wanted), name
        else:
            assert found[name].dtype == wanted.dtype, name
            assert_close(found[name], wanted, what=name)
