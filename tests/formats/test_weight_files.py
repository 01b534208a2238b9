"""Writing weights: what Caffe makes of them, the memory that it takes, and a full disk."""

import gc
import os
import resource
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest

import mpicaffe
from mpicaffe.errors import UserError
from mpicaffe.formats import binaryproto, hdf5, snapshot_files
from mpicaffe.formats.contents import LayerWeights, Weights
from mpicaffe.solvers.solver import Solver
from mpicaffe.tools.mean import encode_mean
from tests.support.cases import inputs, layer, learned
from tests.support.data_files import noise
from tests.support.databases import datum
from tests.support.jobs import BASIC, train_here
from tests.support.nets import make_solver, write_job
from tests.support.paths import FIXTURES
from tests.support.results import assert_same_bits, saved

pytestmark = pytest.mark.usefixtures("folder")


def chain(*names):
    net = inputs(b0=(1, 2)) + layer("ReLU", "b0", "b0", name="a/relu")
    for index, name in enumerate(names):
        net += learned("InnerProduct", f"b{index}", f"b{index + 1}", 2, name=name)
    return net + layer("Reduction", f"b{len(names)}", "loss", "loss_weight: 1")


@pytest.mark.parametrize(
    ("names", "is_for_caffe"),
    [(["a", "名 前", ".."], True), *((["a", name], False) for name in ("b/c", "", ".", "a"))],
)
def test_caffe_finds_all_of_the_weights_or_none(names, is_for_caffe):
    make_solver(BASIC + "max_iter: 2 snapshot: 1", chain(*names)).solve()
    with h5py.File("solver_iter_2.caffemodel.h5") as file:
        assert ("data" in file) == is_for_caffe
        assert file.attrs["mpicaffe_format"] == (1 if is_for_caffe else 2)
    assert not os.path.exists("solver_iter_1.caffemodel")
    assert os.path.exists("solver_iter_2.caffemodel") != is_for_caffe
    assert_same_bits(saved("solver_iter_2.caffemodel"), saved("solver_iter_2.caffemodel.h5"))


def test_weights_of_format_2_stay_readable():
    expected = saved(FIXTURES / "format_1" / "two_ranks" / "solver_iter_8.caffemodel")
    assert_same_bits(saved(FIXTURES / "format_2" / "weights.caffemodel.h5"), expected)


def test_a_script_saves_hdf5_and_resumes_weights_that_it_has_edited(logged):
    write_job(BASIC, chain("b/c"))
    solver = mpicaffe.get_solver("solver.prototxt")
    solver.net.save_hdf5("net.h5")
    assert 'Caffe cannot load 1 layer(s), such as "b/c"' in logged.text
    solver.snapshot()
    solver.net.params["b/c"][1].data[...] = 7
    solver.net.save("solver_iter_0.caffemodel")
    other = mpicaffe.get_solver("solver.prototxt")
    with pytest.raises(UserError, match="was saved with other weights"):
        other.restore("solver_iter_0.solverstate")
    other.restore("solver_iter_0.solverstate", edited=True)
    assert other.net.params["b/c"][1].data.tolist() == [7, 7]


@pytest.mark.parametrize("kind", ["HDF5", "BINARYPROTO"])
def test_a_snapshot_costs_one_copy_and_a_resume_keeps_none(kind, monkeypatch):
    net = inputs(x=(1, 1500)) + learned("InnerProduct", "x", "y", 1500)
    net += layer("Reduction", "y", "loss", "loss_weight: 1")
    solver = make_solver(BASIC + f"max_iter: 0 snapshot_format: {kind}", net)
    size, in_use = 2 * solver.net.space.values.nbytes, []
    monkeypatch.setattr(Solver, "solve", lambda _: in_use.append(tracemalloc.get_traced_memory()))
    train_here("--set=max_iter=1")  # its imports
    tracemalloc.start()
    try:
        solver.snapshots.save()
        assert size < tracemalloc.get_traced_memory()[1] < 1.1 * size
        train_here("--set=max_iter=1")
        gc.collect()
        train_here("--set=max_iter=1", "--resume")
    finally:
        tracemalloc.stop()
    assert in_use[2][0] - in_use[1][0] < 0.1 * size


@pytest.mark.parametrize("writer", [hdf5, binaryproto])
def test_a_write_that_fails_anywhere_raises_the_systems_error(writer):
    layers = [LayerWeights(str(n), {0: np.ones(2000, np.float32)}) for n in range(8)]
    writer.write_weights("whole", Weights("", layers))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    for room in np.linspace(0, os.path.getsize("whole") - 1, 12):
        with pytest.raises(OSError, match="File too large"):
            resource.setrlimit(resource.RLIMIT_FSIZE, (int(room), limits[1]))
            try:
                writer.write_weights("cut", Weights("", layers))
            finally:
                resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("kind", ["onnx", "mean", "datum"])
def test_a_foreign_file_is_no_solver_state(kind):
    contents = {
        # ir_version 8, producer_name "tool", an empty producer_version, model_version 1, a graph
        "onnx": b"\x08\x08\x12\x04tool\x1a\x00\x28\x01\x3a\x03\x12\x01g",
        "mean": encode_mean(np.ones((1, 2, 2))),
        "datum": datum(noise(1, 2, 2), 1),
    }
    Path("file").write_bytes(contents[kind])
    for read in (snapshot_files.read_weights, snapshot_files.read_state):
        with pytest.raises(UserError, match="file: is not a Caffe weights or solver state file"):
            read("file")
