"""A dropped solver frees its memory, threads and shared windows without the cycle collector."""

import threading
from pathlib import Path

import pytest

from mpicaffe.parallel.task_thread import TaskThread
from tests.support import fake_gpu
from tests.support.paths import PLUGINS
from tests.support.processes import run

NET = """
    layer { name: "data" type: "Data" top: "data" top: "label" transform_param { scale: 0.01 }
            data_param { source: "train_lmdb" backend: LMDB batch_size: 2 } }
    layer { name: "norm" type: "BatchNorm" bottom: "data" top: "norm" }
    layer { name: "score" type: "InnerProduct" bottom: "norm" top: "score"
            inner_product_param { num_output: 3 weight_filler { type: "xavier" } } }
    layer { name: "loss" type: "SoftmaxWithLoss" bottom: "score" bottom: "label" top: "loss" }
"""
GAIN = """layer { name: "gain" type: "Python" bottom: "score" top: "gain" loss_weight: 0.1
                  python_param { module: "__main__" layer: "Gain" } }"""
SOLVER = """base_lr: 0.01 momentum: 0.9 lr_policy: "fixed" max_iter: 4 display: 1 snapshot: 2
    test_iter: 2 test_interval: 2"""
slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("ranks", "gpu"),
    [(2, False), pytest.param(1, False, marks=slow), pytest.param(2, True, marks=slow)],
)
def test_nothing_of_a_dropped_solver_is_left_but_the_arrays_that_were_kept(folder, ranks, gpu):
    Path("net.prototxt").write_text(NET)
    Path("solver.prototxt").write_text(f'{SOLVER} net: "net.prototxt"')
    Path("python.prototxt").write_text(f"{SOLVER} net_param {{ {NET} {GAIN} }}")
    script = (PLUGINS / "dropping_script.py").read_text()
    Path("script.py").write_text("import caffe; caffe.set_mode_gpu()\n" * gpu + script)
    output = run("run", "script.py", ranks=ranks, env=fake_gpu.environment() if gpu else None)
    assert output.count("all gone") == ranks


@slow
def test_dropping_an_owner_does_not_hang_while_its_thread_cannot_end():
    owner, lock, done = TaskThread("held up"), threading.Lock(), threading.Event()
    with lock:
        owner.submit(lock.acquire)
        owner.submit(done.set)
        del owner
        assert not done.is_set()
    assert done.wait(60)
