"""The stand-in for a GPU, in the tests' own process."""

import shutil

import pytest

from tests.support import fake_gpu, gpu_checks
from tests.support.fake_gpu import machine, timeline

needs_compiler = pytest.mark.skipif(not shutil.which("g++"), reason="the stand-in GPU needs g++")


@pytest.fixture(autouse=True)
def stand_in(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    fake_gpu.install(monkeypatch.setitem)
    yield
    gpu_checks.engine.cache_clear()
    machine.reset()
    timeline.local.device = 0
