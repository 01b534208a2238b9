"""Small jobs to make a user's mistakes in, and what the commands say of them."""

import io
from contextlib import redirect_stderr
from pathlib import Path

import numpy as np
import pytest

import mpicaffe
from mpicaffe import main
from mpicaffe.errors import UserError
from tests.support.cases import layer, learned
from tests.support.data_cases import database, hdf5_data, image_data
from tests.support.data_files import (
    noise,
    write_hdf5,
    write_image_list,
)
from tests.support.nets import make_solver, write_job

SOLVER = 'net: "net.prototxt" base_lr: 0.01 lr_policy: "fixed" max_iter: 9 solver_mode: CPU '
SOLVER += "snapshot_after_train: false"
DATA = database("train_lmdb", "batch_size: 4 backend: LMDB", "scale: 0.001")
SCORES = learned("InnerProduct", "data", "scores", 3)
CLASSIFIER = SCORES + layer("SoftmaxWithLoss", "scores label", "loss")
REGRESSION = learned("InnerProduct", "data", "y", 1) + layer("EuclideanLoss", "y label", "loss")


def complaints(*argv):
    """Runs a command in this process, and gives its status and its warnings and errors."""
    with redirect_stderr(io.StringIO()) as stderr:
        status = main(list(argv))
    lines = stderr.getvalue().splitlines()
    return status, "\n".join(line for line in lines if line.startswith(("W", "E")))


def assert_refused(net, cause):
    """By `check`, `train` and scripts alike."""
    write_job(SOLVER, net)
    status, said = complaints("check", "solver.prototxt")
    assert status == 1 and cause in said and f"\n{said}".count("\nE") == 1, said
    for train in (lambda: make_solver(SOLVER).solve(), lambda: script().step(9)):
        with pytest.raises(UserError) as error:
            train()
        assert cause in str(error.value) and "base_lr" not in str(error.value)


def script(net=None):
    write_job(SOLVER, net)
    return mpicaffe.get_solver("solver.prototxt")


def python(bottoms, top, forward, options=""):
    Path(f"makes_{top}.py").write_text(
        "import mpicaffe, numpy as np\n"
        "class Layer(mpicaffe.Layer):\n"
        "    def reshape(self, bottom, top): top[0].reshape(4, 1)\n"
        f"    def forward(self, bottom, top): top[0].data[...] = {forward}\n"
    )
    options += f' python_param {{ module: "makes_{top}" layer: "Layer" }}'
    return layer("Python", bottoms, top, options)


def hdf5(*label_files, tops="data label", options=""):
    for number, labels in enumerate(label_files):
        data = np.ones((len(labels), 2), "f4")
        write_hdf5(f"{number}.h5", **dict(zip(tops.split(), (data, labels), strict=True)))
    Path("h5.txt").write_text("".join(f"{number}.h5\n" for number in range(len(label_files))))
    return hdf5_data("h5.txt", f"batch_size: 4 {options}", tops)


def images(labels, options=""):
    write_image_list("list.txt", noise(1, 2, 2, 3))
    Path("list.txt").write_text("".join(f"0.png {label}\n" for label in labels))
    return image_data("list.txt", f"batch_size: 2 {options}", "scale: 0.001")
