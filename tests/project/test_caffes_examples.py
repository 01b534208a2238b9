"""Caffe's own examples train unedited, on generated data. CAFFE_SOURCE names its checkout."""

import os
import re
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

from mpicaffe import main
from mpicaffe.tools.database_writer import new_database
from tests.support.databases import datum, write_lmdb
from tests.support.paths import EXAMPLES
from tests.support.processes import run

SOURCE = Path(os.environ.get("CAFFE_SOURCE", "no checkout"))
FOLDERS = ("examples/mnist", "examples/siamese", "examples/cifar10", "models/bvlc_googlenet")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not SOURCE.is_dir(), reason="needs CAFFE_SOURCE, a checkout of BVLC/caffe"),
]
# lenet_auto_solver's nets are written by a notebook.
SOLVERS = sorted(
    str(path.relative_to(SOURCE))
    for folder in FOLDERS
    for path in (SOURCE / folder).glob("*solver*.prototxt")
    if path.stem != "lenet_auto_solver"
)


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    root, random = tmp_path_factory.mktemp("caffe"), np.random.default_rng(0)
    for folder in (*FOLDERS, "examples/hdf5_classification"):
        shutil.copytree(SOURCE / folder, root / folder)
    examples, sample = root / "examples", EXAMPLES / "fashion_mnist/sample"

    def records(shape, classes):
        return [
            datum(random.integers(256, size=shape, dtype=np.uint8), i % classes) for i in range(20)
        ]

    for part, idx, imagenet in (("train", "train", "train"), ("test", "t10k", "val")):
        files = (sample / f"{idx}-{kind}-ubyte.gz" for kind in ("images-idx3", "labels-idx1"))
        mnist = examples / f"mnist/mnist_{part}_lmdb"
        assert main(["convert_mnist_data", *map(str, files), str(mnist)]) == 0
        write_lmdb(examples / f"cifar10/cifar10_{part}_lmdb", records((3, 32, 32), 10))
        (examples / "imagenet").mkdir(exist_ok=True)
        write_lmdb(examples / f"imagenet/ilsvrc12_{imagenet}_lmdb", records((3, 256, 256), 1000))
        pairs = str(examples / f"siamese/mnist_siamese_{part}_leveldb")
        with new_database(pairs, "leveldb", overwrite=False) as database:
            for index, record in enumerate(records((2, 28, 28), 2)):
                database.put(b"%08d" % index, record)
        rows = Path(f"examples/hdf5_classification/data/{part}.h5")
        (root / rows).parent.mkdir(exist_ok=True)
        with h5py.File(root / rows, "w") as file:
            file["data"], file["label"] = random.normal(size=(50, 4)), np.arange(50.0) % 2
        (root / rows).with_suffix(".txt").write_text(f"{rows}\n")
    mean = [examples / "cifar10" / name for name in ("cifar10_train_lmdb", "mean.binaryproto")]
    assert main(["compute_image_mean", *map(str, mean)]) == 0
    return root


def assert_trains(checkout, solver, *overrides):
    tests = len(re.findall(r"^\s*test_iter", (checkout / solver).read_text(), re.MULTILINE))
    shortened = ["max_iter=2", "display=1", f"test_iter={','.join('2' * tests)}", *overrides]
    log = run("train", solver, *(f"--set={field}" for field in shortened), ranks=2, cwd=checkout)
    assert "Optimization Done." in log and "Iteration 2, loss = " in log


@pytest.mark.parametrize("solver", SOLVERS)
def test_solver(checkout, solver):
    assert_trains(checkout, solver)


@pytest.mark.parametrize("net", ["train_val", "nonlinear_train_val"])
def test_hdf5_classification(checkout, net):
    """Its solver is written by a notebook, so LeNet's stands in."""
    path = f"examples/hdf5_classification/{net}.prototxt"
    assert_trains(checkout, "examples/mnist/lenet_solver.prototxt", f"net={path}")
