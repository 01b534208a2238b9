"""One script's results, against those that the real pycaffe gave."""

import pytest

from tests.support import fake_gpu
from tests.support.processes import run
from tests.support.tour_results import compare, tour


@pytest.mark.parametrize("stop", tour.STOPS, ids=lambda stop: stop.__name__)
def test_results_are_those_of_the_real_pycaffe(stop, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    compare(stop)


@pytest.mark.slow
def test_results_are_the_same_on_the_stand_in_for_a_gpu(tmp_path):
    script = """if True:
        import caffe
        from tests.support.tour_results import compare, tour
        caffe.set_mode_gpu()
        assert tour.residual_net()._core.context.engine.name.startswith("cuda")
        for stop in tour.STOPS:
            compare(stop)
    """
    (tmp_path / "script.py").write_text(script)
    run("run", "script.py", cwd=tmp_path, env=fake_gpu.environment())
