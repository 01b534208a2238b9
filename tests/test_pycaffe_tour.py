"""One script's results, against those that the real pycaffe gave."""

import importlib

import fake_gpu
import pytest
from helpers import assert_close, recorded, run

from mpicaffe.layers.python_modules import stand_in_for_caffe

stand_in_for_caffe()
tour = importlib.import_module("pycaffe_tour")


def compare(stop):
    found, expected = tour.results(stop), recorded("pycaffe.npz", f"{stop.__name__}/")
    assert found.keys() == expected.keys()
    for name, wanted in expected.items():
        if wanted.dtype.kind == "U":
            assert str(found[name]) == str(wanted), name
        else:
            assert found[name].dtype == wanted.dtype, name
            assert_close(found[name], wanted, what=name)


@pytest.mark.parametrize("stop", tour.STOPS, ids=lambda stop: stop.__name__)
def test_results_are_those_of_the_real_pycaffe(stop, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    compare(stop)


@pytest.mark.slow
def test_results_are_the_same_on_the_stand_in_for_a_gpu(tmp_path):
    script = """if True:
        import caffe, pycaffe_tour as tour, test_pycaffe_tour
        caffe.set_mode_gpu()
        assert tour.residual_net()._core.context.engine.name.startswith("cuda")
        for stop in tour.STOPS:
            test_pycaffe_tour.compare(stop)
    """
    (tmp_path / "script.py").write_text(script)
    run("run", "script.py", cwd=tmp_path, env=fake_gpu.environment())
