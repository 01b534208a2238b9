"""Several runs on one prefix, kills and damage: no work is lost, and the right run is resumed."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

import h5py
import pytest

from mpicaffe.errors import UserError
from mpicaffe.formats import binaryproto, hdf5, snapshot_files
from tests.support.cases import data_layer, layer, learned
from tests.support.jobs import BASIC, train_here
from tests.support.marks import slow
from tests.support.nets import make_solver, parameters, write_job
from tests.support.paths import FIXTURES
from tests.support.results import assert_same_bits, saved

NET = (
    data_layer(4, transform="scale: 0.01")
    + learned("InnerProduct", "data", "score", 3)
    + layer("SoftmaxWithLoss", "score label", "loss")
)
SOLVER = BASIC + 'momentum: 0.9 random_seed: 1 snapshot: 2 snapshot_prefix: "out/s" '
FORMATS = {".h5": "HDF5", "": "BINARYPROTO"}
SLOWER = "--set=base_lr=0.001"
both_formats = pytest.mark.parametrize("suffix", FORMATS)


@pytest.fixture(autouse=True)
def _job(folder):
    write_job(SOLVER, NET)


def train(iterations, *flags, suffix=".h5"):
    settings = f"--set=max_iter={iterations}", f"--set=snapshot_format={FORMATS[suffix]}"
    assert train_here(*settings, *flags) == 0


def files(pattern="**/*"):
    return {path: path.read_bytes() for path in Path("out").glob(pattern) if path.is_file()}


def iterations():
    return sorted(iteration for iteration, _ in snapshot_files.find("out/s"))


def assert_kept(before):
    assert set(before.values()) <= set(files().values())


def assert_refused(message, *flags):
    before = files()
    with pytest.raises(UserError, match=message):
        train(20, *flags)
    assert files() == before


@pytest.mark.parametrize(
    ("first", "second"), [(".h5", ".h5"), (".h5", ""), pytest.param("", "", marks=pytest.mark.slow)]
)
def test_a_second_experiment_is_resumed_and_pruned_alone(first, second, logged):
    train(8, SLOWER, "--set=snapshot_prefix=alone", suffix=second)
    train(6, suffix=first)
    before = files()
    train(4, SLOWER, suffix=second)
    assert ("to out/s_replaced_" in logged.text) == (first == second)
    for number, path in enumerate(before):  # a copy of the folder may have any times
        with suppress(FileNotFoundError):
            os.utime(path, (2e9 + number,) * 2)
    train(8, SLOWER, "--resume", "--snapshot_keep=1", suffix=second)
    assert f"Resuming from out/s_iter_4.solverstate{second}\n" in logged.text
    last = Path(f"out/s_iter_8.caffemodel{second}")
    assert last.read_bytes() == Path(f"alone_iter_8.caffemodel{second}").read_bytes()
    assert_kept(before)
    assert len(files()) == len(before) + 2


@both_formats
def test_what_was_moved_aside_can_be_resumed(suffix):
    train(6, "--set=snapshot_prefix=alone", suffix=suffix)
    train(4, suffix=suffix)
    train(4, SLOWER, suffix=suffix)
    (aside,) = Path("out").glob("s_replaced_*")
    train(6, "--resume", f"--set=snapshot_prefix={aside}/s", suffix=suffix)
    assert_same_bits(
        saved(aside / f"s_iter_6.caffemodel{suffix}"), saved(f"alone_iter_6.caffemodel{suffix}")
    )


@pytest.mark.parametrize(("suffix", "flags"), [(".h5", []), ("", ["--weights=best.caffemodel"])])
def test_a_renamed_pair_is_resumed_though_another_run_has_its_old_names(suffix, flags):
    train(3, suffix=suffix)
    expected = saved(f"out/s_iter_3.caffemodel{suffix}")
    for kind in ("caffemodel", "solverstate"):
        os.rename(f"out/s_iter_2.{kind}{suffix}", f"best.{kind}{suffix}")
    train(2, SLOWER, suffix=suffix)
    state = f"--snapshot=best.solverstate{suffix}"
    train(3, state, *flags, "--set=snapshot_prefix=again", suffix=suffix)
    assert_same_bits(saved(f"again_iter_3.caffemodel{suffix}"), expected)


def test_a_start_from_an_earlier_snapshot_is_another_run(logged):
    train(8)
    before = files()
    train(4, SLOWER, "--snapshot=out/s_iter_2.solverstate.h5", "--snapshot_keep=1")
    train(6, SLOWER, "--resume", "--snapshot_keep=1")
    assert "Resuming from out/s_iter_4." in logged.text and iterations() == [2, 6, 8]
    assert_kept(before)


def test_a_run_prunes_its_snapshots_of_both_formats():
    train(4)
    train(8, "--resume", "--snapshot_keep=1", suffix="")
    assert sorted(os.listdir("out")) == ["s_iter_8.caffemodel", "s_iter_8.solverstate"]


def test_the_run_that_wrote_last_need_not_have_begun_last(logged):
    first, second = (make_solver(SOLVER + "max_iter: 9", seed=seed) for seed in (1, 2))
    first.step(2), second.step(6), first.step(2)
    train(5, "--resume")
    assert "Resuming from out/s_iter_4." in logged.text


def test_caffes_files_are_moved_aside_and_resumed_if_they_came_last(logged):
    def add_caffes(iteration):
        for kind in ("caffemodel", "solverstate"):
            shutil.copy(FIXTURES / f"caffe_iter_5.{kind}", f"out/s_iter_{iteration}.{kind}")
        shutil.copy(FIXTURES / "caffe_iter_5.caffemodel", "out")

    os.mkdir("out")
    add_caffes(2), add_caffes(5)
    before = files()
    train(4, "--snapshot_keep=1", suffix="")
    assert_kept(before)
    assert "to out/s_replaced," in logged.text
    train(4, "--resume")
    assert "snapshot of iteration 4 already" in logged.text
    add_caffes(3)
    train(4, "--resume")
    assert "snapshot of iteration 5 already" in logged.text


@both_formats
def test_a_script_replaces_its_own_snapshot_but_not_anothers(suffix):
    def save(solver, value):
        parameters(solver.net)["score/0"].data[...] = value
        solver.snapshots.save()
        assert (saved(f"out/s_iter_0.caffemodel{suffix}")["score/0"] == value).all()

    first, second = (make_solver(SOLVER + f"snapshot_format: {FORMATS[suffix]}") for _ in "12")
    save(first, 1), save(first, 2)
    assert len(os.listdir("out")) == 2
    for solver, value in ((second, 3), (first, 4), (second, 5), (first, 6)):
        before = files()
        save(solver, value)
        assert_kept(before)


@both_formats
def test_a_state_refuses_another_runs_weights(suffix, logged):
    state = Path(f"out/s_iter_4.solverstate{suffix}")
    train(4, suffix=suffix)
    old = state.read_bytes()
    train(4, SLOWER, suffix=suffix)
    state.write_bytes(old)
    assert_refused("was saved with other weights", f"--snapshot={state}")
    before = files()
    train(4, SLOWER, "--resume", suffix=suffix)
    assert "Resuming from out/s_iter_2." in logged.text
    assert_kept(before)


@pytest.mark.parametrize("way", ["checksum deleted", "both named", "both named, binary"])
def test_weights_that_were_edited_on_purpose_are_resumed_and_not_pruned(way):
    suffix = "" if "binary" in way else ".h5"
    train(2, suffix=suffix)
    weights, state = snapshot_files.paths("out/s", 2, hdf5=bool(suffix))
    if way == "checksum deleted":
        with h5py.File(weights, "r+") as file:
            file["data/score/1"][...] = 50
            del file.attrs["mpicaffe_checksum"]
        flags = ["--resume"]
    else:
        content = snapshot_files.read_weights(weights)
        (score,) = (each for each in content.layers if each.blobs)
        score.blobs[1] = score.blobs[1] * 0 + 50
        (hdf5 if suffix else binaryproto).write_weights(weights, content)
        flags = [f"--snapshot={state}", f"--weights={weights}"]
    train(3, *flags, "--snapshot_keep=1")
    assert saved("out/s_iter_3.caffemodel.h5")["score/1"].min() > 49 and iterations() == [2, 3]


@both_formats
@pytest.mark.parametrize("kind", ["caffemodel", "solverstate"])
@pytest.mark.parametrize("harm", [os.remove, lambda path: os.truncate(path, 200)])
def test_a_resume_without_a_usable_snapshot_fails_and_touches_nothing(suffix, kind, harm):
    train(4, "--resume", "--snapshot_keep=1", suffix=suffix)
    harm(f"out/s_iter_4.{kind}{suffix}")
    Path("out/.s_iter_6.caffemodel.77.partial").write_text("half")
    assert_refused(f"no snapshot that can be resumed.*s_iter_4.*{kind}|has no solver", "--resume")


@pytest.mark.parametrize("kind", ["caffemodel", "solverstate"])
@pytest.mark.parametrize("last", [1, 2])
def test_a_damaged_run_is_not_mistaken_for_the_one_before(kind, last):
    train(6)
    train(last, SLOWER)
    os.truncate(f"out/s_iter_{last}.{kind}.h5", 200)
    assert_refused(f"s_iter_{last}.{kind}.h5:? is damaged", "--resume")


@pytest.mark.parametrize("kind", ["caffemodel", "solverstate"])
def test_damaged_snapshots_are_neither_overwritten_nor_pruned(kind, logged):
    train(7)
    for iteration in (2, 6, 7):
        os.truncate(f"out/s_iter_{iteration}.{kind}.h5", 200)
    before = files("s_iter_[267].*")
    train(10, "--resume", "--snapshot_keep=1")
    assert "Resuming from out/s_iter_4." in logged.text and iterations() == [2, 7, 10]
    assert_kept(before)


def test_a_damaged_snapshot_does_not_count_as_its_successor_in_the_other_format():
    train(4)
    os.truncate("out/s_iter_4.caffemodel.h5", 200)
    before = files("s_iter_4.*")
    train(4, "--resume", "--snapshot_keep=1", suffix="")
    assert snapshot_files.read_snapshot("out/s_iter_4.solverstate").weights
    assert_kept(before)


def test_the_copy_for_caffe_goes_aside_with_its_snapshot():
    write_job(SOLVER, NET.replace('name: "score"', 'name: "a/score"'))
    train(2)
    before = files()
    train(3, SLOWER)
    assert sorted(files("s_replaced_*/*").values()) == sorted(before.values()) and len(before) == 3


def test_weights_that_stand_for_no_work_do_not_block_a_start(logged):
    train(3)
    for path in Path("out").glob("*state.h5"):
        path.unlink()
    before = files()
    train(2, "--resume", "--weights=out/s_iter_3.caffemodel.h5")
    assert "starting afresh" in logged.text
    assert_kept(before)


@pytest.mark.parametrize("is_first", [True, *slow(False)])
def test_a_kill_at_any_moment_loses_nothing_and_blocks_no_rerun(is_first, monkeypatch):
    """The folder is copied before each step that changes it, as a kill there would leave it."""
    if not is_first:
        train(3, "--set=snapshot=0")
    before, moments = files(), []

    def copying(function):
        def call(*arguments, **options):
            moments.append(shutil.copytree("out", f"moment_{len(moments)}"))
            return function(*arguments, **options)

        return call

    with monkeypatch.context() as patch:
        for name in ("fsync", "rename", "replace"):
            patch.setattr(os, name, copying(getattr(os, name)))
        train(3, SLOWER, "--set=snapshot=0")
    expected = saved("out/s_iter_3.caffemodel.h5")
    assert len(moments) > 5
    for moment in moments:
        shutil.rmtree("out")
        os.rename(moment, "out")
        had_written = any(Path("out").glob(".*solverstate*")) or moment == moments[-1]
        train(3, SLOWER, "--resume", "--set=snapshot=0")
        assert_kept(before)
        for state in Path("out").glob("**/s_iter_3.solverstate.h5"):
            assert snapshot_files.read_snapshot(str(state)).weights
        if is_first or had_written:
            assert_same_bits(saved("out/s_iter_3.caffemodel.h5"), expected)
