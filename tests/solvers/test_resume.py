"""--resume, --snapshot_keep, background writing, and the lock on a prefix."""

import errno
import os
import re
import threading
from pathlib import Path

import pytest

from mpicaffe.errors import UserError
from mpicaffe.formats import contents, hdf5
from mpicaffe.solvers.observer import Observer
from tests.support.cases import layer
from tests.support.jobs import BASIC, FINAL, NET, TRAIN, remove_snapshots, snapshots, train_here
from tests.support.nets import make_solver, write_job
from tests.support.paths import FIXTURES
from tests.support.processes import command, failure, run, started
from tests.support.random_job import RANDOM_SOLVER, random_net
from tests.support.results import assert_close, assert_same_bits, saved

pytestmark = pytest.mark.usefixtures("folder")


def files():
    return {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}


def go_back_to(iteration):
    for later in snapshots():
        for path in Path().glob(f"solver_iter_{later}.*") if later > iteration else ():
            path.unlink()


def test_one_command_line_starts_goes_on_and_then_does_nothing(logged):
    write_job(RANDOM_SOLVER + "snapshot_after_train: false", random_net(4))
    assert train_here("--resume") == 0 and "starting afresh" in logged.text
    expected = saved(FINAL)
    go_back_to(10)
    assert train_here("--resume") == 0 and "from solver_iter_10.solverstate.h5" in logged.text
    assert_same_bits(saved(FINAL), expected)
    before = files()
    logged.clear()
    assert train_here("--resume") == 0 and files() == before
    assert "Nothing to do" in logged.text and "Solving" not in logged.text


def test_weights_and_snapshot_say_where_only_the_first_run_starts(logged):
    write_job(BASIC + "max_iter: 2", NET)
    train_here("--resume", f"--weights={FIXTURES}/start.caffemodel")
    assert "Finetuning" in logged.text
    write_job(BASIC + "max_iter: 3")
    assert train_here("--resume", "--weights=gone") == 0
    write_job(BASIC + 'max_iter: 4 snapshot_prefix: "other/run"')
    for resumed in ("solver_iter_2", "other/run_iter_4"):
        train_here("--resume", "--snapshot=solver_iter_2.solverstate.h5")
        assert f"Resuming from {resumed}" in logged.text
        write_job(BASIC + 'max_iter: 5 snapshot_prefix: "other/run"')


@pytest.mark.parametrize("kind", ["caffemodel", "solverstate"])
@pytest.mark.parametrize("harm", ["cut", "emptied", "lost", "half-written"])
def test_a_damaged_snapshot_is_passed_over(kind, harm, logged):
    write_job(RANDOM_SOLVER, random_net(4))
    train_here()
    expected, path = saved(FINAL), Path(f"solver_iter_12.{kind}.h5")
    if harm != "lost":
        os.truncate(path, 0 if harm == "emptied" else 3000)
    if harm in ("lost", "half-written"):
        path.rename(f".{path}.77.partial" if harm == "half-written" else "elsewhere")
    logged.clear()
    train_here("--resume")
    assert re.search(r"WARNING.*Passing over.*_iter_12", logged.text)
    assert "Resuming from solver_iter_10" in logged.text
    assert_same_bits(saved(FINAL), expected)
    assert not list(Path().glob(".*"))


def test_a_snapshot_of_a_newer_release_or_another_net_is_never_passed_over(monkeypatch):
    write_job(BASIC + "max_iter: 2", NET)
    train_here()
    write_job(BASIC + "max_iter: 4", random_net(4))
    with pytest.raises(UserError, match="history blobs"):
        train_here("--resume")
    monkeypatch.setattr(contents, "FORMAT_VERSION", 0)
    with pytest.raises(UserError, match="upgrade mpicaffe"):
        train_here("--resume")


@pytest.mark.parametrize(("ranks", "batch", "passes"), [(1, 12, 1), (1, 3, 4), (3, 2, 2)])
def test_the_same_global_batch_in_other_parts_gives_the_same_weights(ranks, batch, passes, logged):
    write_job(RANDOM_SOLVER, random_net(6, batch_norm=False))
    train_here()
    expected = saved(FINAL)
    go_back_to(5)
    solver = RANDOM_SOLVER.replace("iter_size: 2", f"iter_size: {passes}")
    write_job(solver, random_net(batch, batch_norm=False))
    if ranks == 1:
        train_here("--resume")
    else:
        assert "from 1 rank(s); going on with 3" in run(*TRAIN, "--resume", ranks=ranks)
    for key, array in saved(FINAL).items():
        assert_close(array, expected[key], what=key)
    assert "changes from" not in logged.text


def test_a_changed_global_batch_is_logged(logged):
    write_job(BASIC + "max_iter: 2", NET)
    train_here()
    write_job(BASIC + "max_iter: 3 iter_size: 3")
    train_here("--resume")
    assert 'The global batch of "data" changes from 4 to 12' in logged.text


def test_a_job_begun_in_the_first_format_1_files_keeps_its_random_numbers():
    write_job(RANDOM_SOLVER, random_net(4))
    train_here(f"--snapshot={FIXTURES}/format_1/solver_iter_5.solverstate.h5")
    expected = saved(FINAL)
    go_back_to(10)
    train_here("--resume")
    assert_same_bits(saved(FINAL), expected)


def test_only_the_jobs_own_older_snapshots_are_pruned():
    write_job(BASIC + "max_iter: 1", NET)
    train_here()  # another job, on the same prefix
    others = ["solver_iter_4.caffemodel", "solver_iter_4.caffemodel.h5.best", "my_solver_iter_4"]
    for name in others:
        Path(name).write_text("the user's")
    write_job(BASIC + "max_iter: 6 snapshot: 2")
    train_here("--snapshot_keep=2")
    assert snapshots() == [1, 4, 6]
    write_job(BASIC + "max_iter: 10 snapshot: 2")
    train_here("--snapshot_keep=2", "--resume")
    assert snapshots() == [1, 8, 10] and all(map(os.path.exists, others))
    assert len(list(Path().glob("*.caffemodel.h5"))) == 3


@pytest.fixture
def full_at(monkeypatch):
    """The iterations at which the disk is full."""
    iterations, write = set(), hdf5.write_weights

    def write_or_fail(path, weights):
        write(path, weights)
        if int(re.search(r"_iter_(\d+)", path)[1]) in iterations:
            raise OSError(errno.ENOSPC, "full")

    monkeypatch.setattr(hdf5, "write_weights", write_or_fail)
    return iterations


@pytest.mark.parametrize(
    ("flags", "full", "failed", "left"),
    [([], {3}, 3, [2]), (["--resume"], {3, 4, 5}, 5, [2]), (["--resume"], {8}, 8, [7])],
)
def test_a_full_disk_ends_the_job_and_prunes_nothing(full_at, flags, full, failed, left):
    write_job(BASIC + "max_iter: 8 snapshot: 1", NET)
    full_at |= full
    with pytest.raises(UserError, match=f"_iter_{failed}.*cannot be written: No space left"):
        train_here("--snapshot_keep=1", *flags)
    assert snapshots() == left and not list(Path().glob(".*"))


def test_a_batch_job_outlasts_a_disk_that_is_full_for_a_while(full_at, logged):
    write_job(BASIC + "max_iter: 8 snapshot: 1", NET)
    full_at |= {2, 3, 5}
    assert train_here("--resume") == 0 and snapshots() == [1, 4, 6, 7, 8]
    assert logged.text.count("the earlier snapshots are kept") == 3


def test_training_goes_on_while_a_snapshot_is_written(monkeypatch):
    make_solver(BASIC + "snapshot: 5", NET).step(5)
    expected, write, moved_on = (
        saved("solver_iter_5.caffemodel.h5"),
        hdf5.write_state,
        threading.Event(),
    )
    remove_snapshots()

    class Release(Observer):
        def on_end(self):
            if solver.iter == 8:
                assert snapshots() == []
                moved_on.set()

    monkeypatch.setattr(hdf5, "write_state", lambda *what: moved_on.wait(60) and write(*what))
    solver = make_solver(BASIC + "snapshot: 5")
    solver.observers.append(Release())
    solver.step(8)
    assert_same_bits(saved("solver_iter_5.caffemodel.h5"), expected)


def test_a_live_job_keeps_others_off_its_prefix_and_a_killed_one_does_not():
    write_job(BASIC + "max_iter: 100000000 display: 1", NET)
    with started(command(*TRAIN)) as first:
        assert any("Iteration 1 " in line for line in first.stdout)
        message = failure(*TRAIN, "--resume")
        assert "another job is writing snapshots" in message and f"process {first.pid}" in message
    write_job(BASIC + "max_iter: 1")
    assert train_here("--resume") == 0 and snapshots() == [1]


@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_each_ranks_recurrent_state_is_resumed(ranks):
    shapes = "shape { dim: [3, 2, 4] } shape { dim: [3, 2] }"
    fillers = 'data_filler { type: "gaussian" } data_filler { value: 1 }'
    options = 'recurrent_param { num_output: 5 weight_filler { type: "xavier" } } loss_weight: 1'
    net = layer("DummyData", "", "x go_on", f"dummy_data_param {{ {shapes} {fillers} }}")
    write_job(BASIC + "max_iter: 12 snapshot: 5", net + layer("LSTM", "x go_on", "h", options))
    train = train_here if ranks == 1 else lambda flag: run(*TRAIN, flag, ranks=ranks)
    train("--resume")
    expected = saved(FINAL)
    go_back_to(5)
    train("--resume")
    assert_same_bits(saved(FINAL), expected)
    go_back_to(5)
    if ranks > 1:
        assert "recurrent state" not in run(*TRAIN, "--resume", "--set=iter_size=2")
        for key, array in saved(FINAL).items():
            assert_close(array, expected[key], 1e-5)
