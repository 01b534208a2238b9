import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

from mpicaffe.errors import UserError
from mpicaffe.formats import binaryproto, contents, hdf5, schema, snapshot_files
from mpicaffe.solvers.snapshots import start_from
from tests.support import cases
from tests.support.caffe_runs import assert_weights_match, solver_text
from tests.support.cases import inputs, layer, learned
from tests.support.nets import make_solver, parameters
from tests.support.paths import FIXTURES
from tests.support.random_job import RANDOM_SOLVER, random_net
from tests.support.results import assert_close, assert_same_bits, saved

pytestmark = pytest.mark.usefixtures("folder")
FORMATS = {".h5": " ", "": " snapshot_format: BINARYPROTO "}
both_formats = pytest.mark.parametrize("suffix", FORMATS)
NET = cases.training_net(3 * cases.RANK_BATCH)
BASIC = 'net: "net.prototxt" lr_policy: "fixed" base_lr: 0.01 max_iter: 1 '


def snapshot(suffix, options="", net=NET):
    solver = make_solver(BASIC + FORMATS[suffix] + options, net)
    solver.solve()
    return solver, f"solver_iter_1.caffemodel{suffix}", f"solver_iter_1.solverstate{suffix}"


@both_formats
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_resumed_run_ends_on_the_same_bits(suffix, dtype, logged):
    def finish(solver):
        logged.clear()
        solver.solve()
        scores = [line for line in logged.messages if "Test net output" in line]
        return saved(f"solver_iter_12.caffemodel{suffix}"), scores[-6:]

    text = RANDOM_SOLVER + FORMATS[suffix]
    weights, scores = finish(make_solver(text, random_net(4), dtype=dtype, seed=1))
    os.remove(f"solver_iter_12.caffemodel{suffix}")
    resumed = make_solver(text, dtype=dtype, seed=2)
    resumed.snapshots.restore(f"solver_iter_5.solverstate{suffix}")
    resumed_weights, resumed_scores = finish(resumed)
    assert_same_bits(resumed_weights, weights)
    assert resumed_scores == scores


@both_formats
def test_caffes_snapshot_resumes_at_the_next_record(suffix):
    solver = make_solver(solver_text("adam", weights=False), NET)
    solver.snapshots.restore(f"{FIXTURES}/caffe_iter_5.solverstate{suffix}")
    solver.solve()
    assert_weights_match("solver_iter_10.caffemodel.h5", "adam")


@both_formats
def test_snapshots_of_format_1_stay_readable(suffix):
    solver = make_solver(RANDOM_SOLVER, random_net(4), seed=2)
    solver.snapshots.restore(f"{FIXTURES}/format_1/solver_iter_5.solverstate{suffix}")
    # The run that wrote them drew its dropout masks in rounds of one pass.
    position = solver.net.position()
    solver.net.cursor.resize(1)
    solver.net.seek(position, solver.net.cursor.seed)
    solver.solve()
    expected = saved(FIXTURES / "format_1" / "solver_iter_12.caffemodel")
    for key, array in saved("solver_iter_12.caffemodel.h5").items():
        assert_close(array, expected[key], 1e-3, key)


def test_hdf5_files_have_caffes_layout():
    def listing(path):
        found = {}
        with h5py.File(path) as file:
            file.visititems(lambda name, item: found.update({name: getattr(item, "shape", None)}))
        return {name: shape for name, shape in found.items() if not name.startswith("mpicaffe_")}

    make_solver(solver_text("adam") + "snapshot: 5", NET).step(5)
    for kind in ("caffemodel", "solverstate"):
        assert listing(f"solver_iter_5.{kind}.h5") == listing(FIXTURES / f"caffe_iter_5.{kind}.h5")
    ours, caffes = map(
        hdf5.read, ("solver_iter_5.solverstate.h5", f"{FIXTURES}/caffe_iter_5.solverstate.h5")
    )
    assert (ours.iteration, ours.current_step) == (caffes.iteration, caffes.current_step)
    for actual, expected in zip(ours.history, caffes.history, strict=True):
        if actual.any():  # frozen weights keep no history here
            assert_close(actual, expected)


def test_binary_files_parse_with_caffes_schema():
    solver, weights, state = snapshot("", "snapshot_diff: true")
    convolution = schema.NetParameter.FromString(Path(weights).read_bytes()).layer[1]
    blob = parameters(solver.net)["conv/0"]
    assert (convolution.type, convolution.convolution_param.num_output) == ("Convolution", 4)
    assert list(convolution.blobs[0].data) == blob.data.ravel().tolist()
    assert list(convolution.blobs[0].diff) == blob.diff.ravel().tolist()
    assert schema.SolverState.FromString(Path(state).read_bytes()).learned_net == weights


def test_snapshot_diff_holds_the_last_step():
    _, weights, _ = snapshot(".h5", f'snapshot_diff: true weights: "{FIXTURES}/start.caffemodel"')
    with h5py.File(weights) as file:
        start = saved(FIXTURES / "start.caffemodel")["score/0"]
        assert_close(file["diff/score/0"][()], start - file["data/score/0"][()])


@both_formats
def test_any_layer_name_round_trips(suffix, logged):
    names = [
        "conv1/7x7_s2",
        "conv1",
        "conv1%2F7x7_s2",
        "",
        "",
        ".",
        "..",
        "/",
        "twin",
        "twin",
        "名 前",
        "a\\0b",
    ]
    net = inputs(b0=(1, 2)) + layer("ReLU", "b0", "b0", name="twin")
    for index, name in enumerate(names):
        net += learned("InnerProduct", f"b{index}", f"b{index + 1}", 2, name=name)
    net += layer("Reduction", f"b{len(names)}", "loss", "loss_weight: 1")
    original, _, state = snapshot(suffix, net=net)
    resumed = make_solver(BASIC, seed=2)
    resumed.snapshots.restore(state)
    np.testing.assert_array_equal(resumed.net.space.values, original.net.space.values)
    assert 'such as "conv1/7x7_s2"' in logged.text


def test_weights_from_other_writers_load():
    with h5py.File("nested.h5", "w") as file:
        file["data/a/b/0"] = [1.0, 2.0]
    old = schema.NetParameter()
    old.layers.add(name="c").blobs.add(num=1, channels=1, height=1, width=2, data=[3, 4])
    Path("v1.caffemodel").write_bytes(old.SerializeToString())
    net = inputs(x=(1, 2)) + layer("Scale", "x", "a/b") + layer("Scale", "a/b", "c")
    solver = make_solver(BASIC + 'weights: "nested.h5" weights: "v1.caffemodel"', net)
    assert [blob.data.tolist() for blob in parameters(solver.net).values()] == [[1, 2], [3, 4]]


@both_formats
def test_a_flipped_bit_or_a_cut_never_changes_the_weights_silently(suffix):
    _, weights, _ = snapshot(suffix)
    content, expected = Path(weights).read_bytes(), saved(weights)
    random, refused = np.random.default_rng(0), 0
    for trial in range(150):
        damaged, at = bytearray(content), int(random.integers(len(content)))
        damaged[at] ^= 1 << int(random.integers(8))
        Path("damaged").write_bytes(damaged if trial % 5 else content[:at])
        try:
            assert_same_bits(saved("damaged"), expected)
        except UserError as error:
            assert str(error).startswith("damaged: ")
            refused += 1
    assert refused > 30


@both_formats
def test_a_newer_format_is_refused(suffix, monkeypatch):
    _, weights, state = snapshot(suffix)
    monkeypatch.setattr(contents, "FORMAT_VERSION", 0)
    for read, path in ((snapshot_files.read_weights, weights), (snapshot_files.read_state, state)):
        with pytest.raises(UserError, match=r"has snapshot format 1.*upgrade mpicaffe"):
            read(path)


@both_formats
def test_a_failed_write_leaves_the_earlier_files(suffix, monkeypatch):
    def fill_the_disk(path, weights):
        Path(path).write_bytes(b"half")
        raise OSError(28, "full")

    snapshot(suffix)
    before = {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}
    monkeypatch.setattr(hdf5 if suffix else binaryproto, "write_weights", fill_the_disk)
    solver = make_solver(BASIC + FORMATS[suffix], seed=2)
    with pytest.raises(UserError, match=r"caffemodel.*cannot be written: No space left"):
        solver.solve()
    assert {path: path.read_bytes() for path in Path().iterdir() if path.is_file()} == before


def test_a_moved_snapshot_under_the_other_formats_name_is_found(logged):
    original, weights, state = snapshot(".h5")
    os.mkdir("moved")
    for path in (weights, state):
        shutil.move(path, "moved")
    resumed = make_solver(BASIC, seed=2)
    resumed.snapshots.restore("moved/solver_iter_1.solverstate")
    np.testing.assert_array_equal(resumed.net.space.values, original.net.space.values)
    assert "using moved/solver_iter_1.solverstate.h5" in logged.text


@both_formats
def test_the_wrong_file_is_explained(suffix):
    solver, weights, state = snapshot(suffix)
    with pytest.raises(UserError, match=r"holds weights.*--weights"):
        solver.snapshots.restore(weights)
    with pytest.raises(UserError, match=r"is a solver state.*--snapshot"):
        start_from([solver.net], [state])
    with pytest.raises(UserError, match=r"net\.prototxt: is not a Caffe weights"):
        start_from([solver.net], ["net.prototxt"])
    with pytest.raises(UserError, match=r"has 11 history blobs.*need 22"):
        make_solver(BASIC + 'type: "Adam"').snapshots.restore(state)
    with pytest.raises(UserError, match=r'"score" .*is 5x6, but the saved one is 3x6'):
        make_solver(BASIC + f'weights: "{weights}"', NET.replace("num_output: 3", "num_output: 5"))
    with pytest.raises(UserError, match="none of its layers"):
        make_solver(BASIC + f'weights: "{weights}"', inputs(x=(1, 2)) + layer("Scale", "x", "y"))
    os.remove(weights)
    with pytest.raises(UserError, match=r"its weights.*are missing"):
        solver.snapshots.restore(state)
