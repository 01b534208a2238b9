"""Shell scripts and pycaffe scripts, in folders that `link` has laid out."""

import os
from pathlib import Path

import pytest

from mpicaffe.cli.command import find_command
from mpicaffe.errors import UserError
from mpicaffe.tools.link import PROGRAMS
from tests.support.processes import PYTHON, execute, failure, launcher, run
from tests.support.tool_cases import call

NET = """
layer { name: "d" type: "DummyData" top: "x" top: "y"
  dummy_data_param { shape { dim: 2 dim: 4 } shape { dim: 2 } } }
layer { name: "f" type: "InnerProduct" bottom: "x" top: "f" inner_product_param { num_output: 2 } }
layer { name: "l" type: "SoftmaxWithLoss" bottom: "f" bottom: "y" top: "l" }
"""
SOLVER = """net: "net.prototxt" base_lr: 0.1 lr_policy: "fixed" max_iter: 2 display: 1
snapshot_prefix: "w" solver_mode: GPU"""
# A fork's checkout, in which nothing has been compiled.
FORK = {
    "__init__.py": "from .pycaffe import Net\nfrom ._caffe import Layer\nfrom . import io\n",
    "pycaffe.py": "from ._caffe import Net\nNet.blobs = None\n",
    "io.py": "raise ImportError",
    "extras.py": "from caffe import layers as L\nfrom .proto import caffe_pb2\nrelu = L.ReLU\n",
}
USES_FORK = """
import os, sys
sys.path.insert(0, "python")
import caffe, mpicaffe
from caffe import extras
from caffe.extras import *
assert caffe is mpicaffe and caffe.Net.blobs and caffe.pycaffe.Net is caffe.Net
spec = caffe.NetSpec()
spec.x = L.Input()
spec.y = spec.z = relu(spec.x)
del spec["z"]
spec.update("y", {"negative_slope": 0.5})
print(spec.keys(), spec.to_proto().layer[1].relu_param.negative_slope)
"""
TRAIN = ["build/tools/caffe", "train", "--solver=solver.prototxt", "--engine=reference"]


@pytest.fixture(autouse=True)
def _job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("net.prototxt").write_text(NET)
    Path("solver.prototxt").write_text(SOLVER)


def write_fork():
    Path("python/caffe").mkdir(parents=True)
    for name, text in FORK.items():
        Path("python/caffe", name).write_text(text)


def test_every_program_is_a_command():
    for name in PROGRAMS.keys() - {"caffe"}:
        assert {flag[2:] for flag in PROGRAMS[name].defaults} <= find_command(name).flags.keys()


def test_a_job_script_gets_caffes_snapshots_and_glogs_files():
    call("link", ".")
    Path("logs").mkdir()
    log = execute([*launcher(2), *TRAIN], env=os.environ | {"GLOG_log_dir": "logs"})
    assert "2 rank(s)" in log and "training on the CPU" in log
    assert sorted(map(str, Path().glob("w_*"))) == ["w_iter_2.caffemodel", "w_iter_2.solverstate"]
    assert Path("logs/caffe.INFO").read_text().splitlines()[1:] == log.splitlines()
    assert {line[0] for line in Path("logs/caffe.WARNING").read_text().splitlines()[1:]} == {"W"}
    assert len(os.listdir("logs")) == 4


def test_a_tool_under_its_bin_name_has_caffes_defaults():
    call("link", "a root's name")
    tool = "a root's name/build/tools/upgrade_net_proto_text.bin"
    assert "Replaced" in execute([tool, "net.prototxt", "solver.prototxt"])


@pytest.mark.slow
def test_a_script_finds_caffe_on_its_own_path_under_mpirun():
    call("link", "submodule")
    Path("solve.py").write_text(
        "import sys; sys.path.insert(0, 'submodule/python')\n"
        "from caffe.proto import caffe_pb2\nimport caffe\n"
        "caffe.set_mode_gpu(); caffe.get_solver('solver.prototxt').solve()\n"
        "assert caffe.solver_count() == 2"
    )
    assert "set_mode_gpu() is ignored" in execute([*launcher(2), PYTHON, "solve.py"])
    assert Path("w_iter_2.caffemodel").exists()


def test_a_forks_own_modules_stay_importable():
    write_fork()
    Path("script.py").write_text(USES_FORK)
    assert run("run", "script.py") == "['x', 'y'] 0.5\n"
    call("link", ".")
    assert execute([PYTHON, "script.py"]) == "['x', 'y'] 0.5\n"
    assert {name: Path("python/caffe", name).read_text() for name in FORK} == FORK


def test_only_its_own_files_are_replaced(monkeypatch):
    write_fork()
    call("link", ".")
    tools = Path("build/tools")
    (tools / "caffe").write_text(edited := (tools / "caffe").read_text().replace("exec", "nice"))
    (tools / "caffe.bin").unlink()
    (tools / "caffe.bin").symlink_to("nowhere")
    Path("python/caffe/_caffe.so").touch()
    monkeypatch.setattr("sys.executable", "/another/python")
    with pytest.raises(UserError, match=r"left.*tools/caffe, .*caffe\.bin, .*_caffe\.so;"):
        call("link", ".")
    assert (tools / "caffe").read_text() == edited and (tools / "caffe.bin").is_symlink()
    assert "/another/python" in (tools / "convert_imageset").read_text()


def test_python_2_under_run_and_in_a_layer_points_to_the_upgrade():
    Path("old.py").write_text("print 'a'\n")
    assert "mpicaffe upgrade_python" in run("run", "old.py", status=1)
    Path("net.prototxt").write_text(
        'layer { name: "p" type: "Python" top: "x" python_param { module: "old" layer: "L" } }'
    )
    assert "mpicaffe upgrade_python" in run("time", "net.prototxt", status=1)


@pytest.mark.slow
def test_gpus_that_are_not_there_are_refused():
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    call("link", ".")
    message = failure(*TRAIN[1:], "--gpu", "0,1,2,3", env=hidden)
    assert message in execute([*TRAIN, "--gpu", "0,1,2,3"], status=1, env=hidden)
