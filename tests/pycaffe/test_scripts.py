"""pycaffe scripts and Python layers in real jobs."""

import os
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.support import fake_gpu
from tests.support.nets import write_job
from tests.support.paths import EXAMPLES
from tests.support.processes import PYTHON, command, execute, failure, launcher, run
from tests.support.results import assert_close

NET = """
    layer { name: "data" type: "Data" top: "data" top: "label" transform_param { scale: 0.01 }
            include { phase: TRAIN }
            data_param { source: "train_lmdb" backend: LMDB batch_size: %d } }
    layer { name: "data" type: "Data" top: "data" top: "label" transform_param { scale: 0.01 }
            include { phase: TEST }
            data_param { source: "train_lmdb" backend: LMDB batch_size: 3 } }
    layer { name: "score" type: "InnerProduct" bottom: "data" top: "score"
            inner_product_param { num_output: 3 weight_filler { type: "xavier" } } }
    layer { name: "loss" type: "SoftmaxWithLoss" bottom: "score" bottom: "label" top: "loss" }
"""
SOLVER = """net: "net.prototxt" base_lr: 0.01 momentum: 0.9 lr_policy: "fixed" max_iter: 9
    test_iter: 1 test_interval: 4 random_seed: 1"""

ON_GPU = "import caffe; caffe.set_device(0); caffe.set_mode_gpu()"
TRAINING = """
import caffe
import numpy as np

solver, results = caffe.get_solver("solver.prototxt"), {}
weights, bias = solver.net.params["score"]
bias.data[...] = np.random.RandomState(caffe.solver_rank()).randn(3)  # rank 0's count
solver.step(2)
for _ in range(2):
    solver.net.clear_param_diffs()
    solver.net.forward()
    solver.net.backward()
    solver.apply_update()

def limit():
    results["gradient"] = weights.diff.copy()
    np.clip(weights.diff, -0.1, 0.1, out=weights.diff)

solver.add_callback(lambda: None, limit)
solver.step(1)
results["tests"] = [solver.test_nets[0].forward()["loss"].copy() for _ in range(3)]
if caffe.root_solver():
    solver.snapshot()
    alone = caffe.Net("net.prototxt", caffe.TEST, weights="solver_iter_5.caffemodel")
    alone.forward()
solver.step(2)
solver.solve("solver_iter_5.solverstate")
np.savez(f"{caffe.solver_rank()}_of_{caffe.solver_count()}", weights=weights.data, **results)
"""

MISBEHAVING = """
import sys
import mpicaffe as caffe

solver = caffe.get_solver("solver.prototxt")
solver.step(1)
if caffe.solver_rank() == 1:
    %s
solver.step(1)
"""


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def write(name, text):
    Path(name).write_text(text)
    return name


@pytest.mark.parametrize("prelude", ["", slow(ON_GPU)], ids=["cpu", "stand-in for GPUs"])
def test_a_script_on_two_ranks_trains_as_one_with_twice_the_batch(folder, prelude):
    for ranks, script in (1, TRAINING), (2, prelude + TRAINING):
        write_job(SOLVER, NET % (4 // ranks))
        environment = fake_gpu.environment() if prelude else None
        output = run("run", write("train.py", script), ranks=ranks, env=environment)
        assert output.count("Optimization Done.") == 1
    assert ("take GPUs from there on" in output) == bool(prelude)
    alone, first, second = (dict(np.load(f"{n}.npz")) for n in ("0_of_1", "0_of_2", "1_of_2"))
    assert alone.keys() == {"weights", "gradient", "tests"}
    for name, expected in alone.items():
        assert_close(first[name], expected, 1e-5, name)
        assert (first[name] == second[name]).all()


@pytest.mark.parametrize(
    ("program", "line", "message"),
    [
        ("run", "sys.exit()", "exited while the others still needed it"),
        ("python", "1 / 0", "ZeroDivisionError"),
        slow("run", "1 / 0", "ZeroDivisionError"),
        slow("run", "sys.exit(3)", "exited with status 3"),
        slow("run", "solver.step(2)", "rank 0 calls step(1) and rank 1 calls step(2)"),
        slow("run", "solver.net.after_backward(lambda _: sys.exit())", "exited while"),
        slow("python", "sys.exit(3)", "exited while the others still needed it"),
    ],
)
def test_one_rank_that_goes_astray_ends_the_job(folder, program, line, message):
    write_job(SOLVER, NET % 2)
    script = write("script.py", MISBEHAVING % line)
    argv = command("run", script, ranks=2) if program == "run" else [*launcher(2), PYTHON, script]
    assert execute(argv, status=None).count(message) == 1


@pytest.mark.slow
def test_a_python_layer_under_train_may_ask_for_its_rank_and_build_a_net_on_one(folder):
    layer = """if True:
        import caffe

        class Rank(caffe.Layer):
            def setup(self, bottom, top):
                top[0].reshape(1)

            def forward(self, bottom, top):
                if caffe.solver_rank() == 1:
                    caffe.Net("inner.prototxt", caffe.TEST).forward()
                top[0].data[...] = caffe.solver_count() + caffe.solver_rank()
    """
    write("ranks.py", layer)
    write("inner.prototxt", NET % 2)
    net = """layer { name: "rank" type: "Python" top: "rank"
                     python_param { module: "ranks" layer: "Rank" } }"""
    write_job(SOLVER + " display: 9", NET % 2 + net)
    assert re.search(r"Train net output #1: rank = 2\.5", run("train", "solver.prototxt", ranks=2))


def test_a_script_runs_as_under_python(folder):
    Path("tools/caffe").mkdir(parents=True)
    write("tools/caffe/__init__.py", "raise ImportError('the old installation')")
    write("tools/neighbour.py", "")
    script = """if True:
        import multiprocessing, os, sys
        os.environ["GLOG_minloglevel"] = "2"
        import neighbour
        if __name__ != "__main__":
            sys.path.pop(0)
        import caffe

        def layer_count():
            return len(caffe.Net("net.prototxt", caffe.TEST).layers)

        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(sys.argv, layer_count(), pool.apply(layer_count))
            sys.exit(7)
    """
    write_job(SOLVER, NET % 2)
    write("tools/script.py", script)
    output = run("run", "--engine=reference", "tools/script.py", "--help", "--", "-x", status=7)
    assert output == "['tools/script.py', '--help', '--', '-x'] 3 3\n"


def test_a_forked_worker_runs_a_net_that_its_parent_has_run_on_threads(folder):
    script = """if True:
        import multiprocessing, caffe
        top = caffe.layers.ReLU(caffe.layers.Input(shape={"dim": [1 << 20]}))
        open("net.prototxt", "w").write(str(top.to_proto()))
        net = caffe.Net("net.prototxt", caffe.TEST)
        net.blobs["Input1"].data[:3] = 1

        def total():
            return int(net.forward()["ReLU1"].sum())

        before = total()
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print("totals", before, pool.apply_async(total).get(60), total())
    """
    output = run("run", write("fork.py", script), env=os.environ | {"OMP_NUM_THREADS": "2"})
    assert "totals 3 3 3" in output


def test_failures_point_into_the_script(folder):
    assert failure("run", "absent.py") == "absent.py: cannot be read: No such file or directory"
    write("mistake.py", "import caffe\ncaffe.Net('absent', caffe.TEST)")
    assert failure("run", "mistake.py").startswith("mistake.py:2: absent: cannot be read")
    output = run("run", write("bug.py", "\n[][0]"), status=1)
    assert re.findall(r'File "(.*)", line (\d+)', output) == [("bug.py", "2")]
    assert "IndexError" in output


def follow_readme(example, folder):
    """Run an example's commands as written, and return the last one's output."""
    for name in "fashion_mnist", example:
        ignored = shutil.ignore_patterns("output")
        shutil.copytree(EXAMPLES / name, folder / name, ignore=ignored)
    programs = {"python": PYTHON, "mpirun": launcher(1)[0]}
    for line in (folder / example / "README.md").read_text().split("```")[1].strip().splitlines():
        output = execute([programs.get(w, w) for w in shlex.split(line)], cwd=folder / example)
    return output


def accuracies(output):
    return [float(value) for value in re.findall(r"accuracy = (\S+)", output)]


def test_the_python_layer_example_learns_on_two_ranks(tmp_path):
    output = follow_readme("python_layer", tmp_path)
    assert accuracies(output)[-1] > 0.75
    assert "by all-reduce" in output  # its code may write to its weights, so ranks share none


@pytest.mark.slow
def test_the_fine_tuning_example_learns_its_new_task(tmp_path):
    before, after = accuracies(follow_readme("fine_tuning", tmp_path))
    assert before < 0.6 and after > 0.88
