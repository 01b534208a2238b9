"""What only a live Caffe can show: that it reads our files. Set CAFFE to its `caffe` program."""

import os
import re
import shutil
from pathlib import Path

import pytest

from tests.support import cases
from tests.support.caffe_runs import solver_text
from tests.support.nets import make_solver, write_job
from tests.support.paths import EXAMPLES
from tests.support.processes import PYTHON, execute, run
from tests.support.results import assert_close, saved

CAFFE = os.environ.get("CAFFE")
FULL_SET = Path("/usr/share/datasets/fashion-mnist")
_ONES = "dummy_data_param { shape { dim: [1, 2] } data_filler { value: 1 } }"
pytestmark = [
    pytest.mark.slow,
    pytest.mark.usefixtures("folder"),
    pytest.mark.skipif(not CAFFE, reason="CAFFE does not name a BVLC Caffe program"),
]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("suffix", "option"), [(".h5", ""), ("", "snapshot_format: BINARYPROTO")])
def test_caffe_resumes_our_snapshot(suffix, option, dtype):
    # Caffe starts again at record 0, so each batch is the whole database.
    net = cases.training_net(cases.RECORD_COUNT)
    make_solver(solver_text("adam") + f"snapshot: 5 {option}", net, dtype=dtype).solve()
    write_job(solver_text("adam", weights=False) + 'snapshot_prefix: "caffe"')
    execute(
        [CAFFE, "train", "-solver=solver.prototxt", f"-snapshot=solver_iter_5.solverstate{suffix}"]
    )
    theirs = saved("caffe_iter_10.caffemodel")
    for key, array in saved(f"solver_iter_10.caffemodel{suffix}").items():
        assert_close(theirs[key], array, what=key)


@pytest.mark.parametrize("name", ["名 前%", "..", "a/b", "/", ".", "", "first"])
def test_caffe_loads_our_hdf5_weights_whole_or_fails(name):
    net = cases.layer("DummyData", "", "x", _ONES)
    net += cases.learned("InnerProduct", "x", "first", 2)
    net += cases.learned("InnerProduct", "first", "y", 2, name=name)
    net += cases.layer("Reduction", "y", "sum", "loss_weight: 1")
    solver = make_solver('net: "net.prototxt" lr_policy: "fixed" base_lr: 0.1 max_iter: 1', net)
    solver.solve()

    def caffes_loss(weights, status=0):
        flags = "-model=net.prototxt", f"-weights={weights}", "-iterations=1"
        return re.findall(r"Loss: (\S+)", execute([CAFFE, "test", *flags], status))

    weights = "solver_iter_1.caffemodel.h5"
    if os.path.exists(weights.removesuffix(".h5")):
        assert not caffes_loss(weights, status=None)
        weights = weights.removesuffix(".h5")
    if name != "first":  # Caffe loads all namesakes into one layer, from any file
        assert_close(float(*caffes_loss(weights)), solver.net.forward())


@pytest.mark.skipif(not FULL_SET.exists(), reason="dataset-fashion-mnist is not installed")
def test_lenet_passes_88_percent_and_caffe_scores_it_the_same(folder):
    example = EXAMPLES / "fashion_mnist"
    shutil.copy(example / "lenet.prototxt", folder)
    execute([PYTHON, example / "prepare.py", FULL_SET])
    ours = run("train", example / "solver_full.prototxt", ranks=4)
    weights = "-weights=output/lenet_full_iter_5000.caffemodel.h5"
    theirs = execute([CAFFE, "test", "-model=lenet.prototxt", weights, "-iterations=100"])
    scores = [float(re.findall(r"accuracy = (\S+)", log)[-1]) for log in (ours, theirs)]
    assert scores[0] > 0.88 and scores[1] == pytest.approx(scores[0], abs=1.5e-4)
