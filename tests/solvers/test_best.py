"""`keep_best` and `patience`."""

import json
import math
import re
from pathlib import Path

import numpy as np
import pytest

import mpicaffe
from mpicaffe.errors import UserError
from mpicaffe.solvers.snapshots import best_files
from mpicaffe.solvers.snapshots import snapshots as snapshotting
from tests.support.cases import layer
from tests.support.jobs import BASIC, command_here, snapshots, train_here
from tests.support.nets import make_solver, write_job
from tests.support.random_job import random_net
from tests.support.rank_jobs import log_of, run_jobs
from tests.support.results import assert_close, assert_same_bits, saved

pytestmark = pytest.mark.usefixtures("folder")
SOLVER = BASIC + "momentum: 0.9 random_seed: 1 test_iter: 1 test_interval: 2 "
BEST = "solver_best.caffemodel.h5"


@mpicaffe.register_layer("Scripted")
class Scripted(mpicaffe.Layer):
    """Gives the Nth of its numbers in the Nth test, from 0."""

    def reshape(self, bottom, top):
        top[0].reshape()

    def forward(self, bottom, top):
        numbers = self.param.python_param.param_str.split()
        top[0].data[...] = float(numbers[self.batch_cursor.rounds])


def write_scripted(scores, fields=""):
    """The first score is iteration 2's. That of iteration 0 beats them all."""
    options = f'python_param {{ param_str: "99 {" ".join(map(str, scores))}" }}'
    net = random_net(4) + layer("Scripted", "label", "acc", options + " include { phase: TEST }")
    write_job(SOLVER + f'keep_best: "acc" max_iter: {2 * len(scores)} {fields}', net)


def record():
    return json.loads(Path("solver_best.json").read_text())


def assert_best_is(iteration):
    assert record()["iteration"] == iteration
    assert_same_bits(saved(BEST), saved(f"solver_iter_{iteration}.caffemodel.h5"))


@pytest.mark.parametrize(
    ("fields", "flags", "best", "left"),
    [
        ("", [], 6, [6, 14]),
        ("snapshot: 4", [], 6, [4, 6, 8, 12, 14]),
        ("snapshot: 1", ["--snapshot_keep=2"], 6, [6, 13, 14]),
        ("best_mode: MIN display: 1", [], 14, [14]),
    ],
)
def test_the_best_is_kept_and_is_never_nan(fields, flags, best, left):
    write_scripted([math.nan, 2, 5, math.inf, 5, math.nan, 1], fields)
    assert train_here(*flags) == 0
    assert_best_is(best)
    assert snapshots() == left


def test_a_resume_without_keep_best_does_not_prune_it():
    write_scripted([5, 1], "snapshot: 1")
    train_here()
    flags = "--set=keep_best=", "--set=max_iter=6", "--set=test_iter="
    train_here("--resume", "--snapshot_keep=1", *flags)
    assert snapshots() == [2, 6]


def test_patience_ends_the_job_and_its_reruns(logged):
    write_scripted([1, 3, 3.05, math.nan, 9, 9], "patience: 2 min_delta: 0.1")
    assert train_here("--resume") == 0
    assert snapshots() == [6, 8]
    assert_best_is(6)
    logged.clear()
    assert train_here("--resume") == 0
    assert "Nothing to do: training has stopped early, at iteration 8" in logged.text
    assert train_here("--snapshot=solver_iter_8.solverstate.h5") == 0
    assert snapshots() == [6, 8]
    assert train_here("--resume", "--set=patience=3") == 0
    assert_best_is(10)


class Killed(BaseException):
    pass


@pytest.mark.parametrize(
    ("scores", "fields", "best", "last"),
    [
        pytest.param([2, 3, 1, 1, 9], "patience: 2 snapshot: 4", 4, 8, marks=pytest.mark.slow),
        ([2, 3], "", 4, 4),
    ],
)
def test_a_kill_before_any_write_changes_nothing(scores, fields, best, last, monkeypatch):
    write_scripted(scores, fields)
    writes, fatal = [], [0]

    def dying(function):
        def write(*arguments, **options):
            writes.append(function)
            if len(writes) == fatal[0]:
                raise Killed
            return function(*arguments, **options)

        return write

    for owner, name in (
        (best_files, "write_weights"),
        (best_files, "write_record"),
        (snapshotting.Snapshots, "_start_writing"),
    ):
        monkeypatch.setattr(owner, name, dying(getattr(owner, name)))
    train_here("--resume")
    expected = saved(BEST), saved(f"solver_iter_{last}.caffemodel.h5")
    for fatal[0] in range(1, len(writes) + 1):
        for path in Path().glob("solver_*.*"):
            path.unlink()
        writes.clear()
        with pytest.raises(Killed):
            train_here("--resume")
        assert train_here("--resume") == 0
        assert_best_is(best)
        assert snapshots()[-1] == last
        assert_same_bits(saved(BEST), expected[0])
        assert_same_bits(saved(f"solver_iter_{last}.caffemodel.h5"), expected[1])


def test_another_runs_best_is_moved_aside():
    write_scripted([9])
    train_here()
    first = saved(BEST)
    write_scripted([1, 2])
    train_here()
    assert_best_is(4)
    (moved,) = Path().glob(f"solver_replaced_*/{BEST}")
    assert_same_bits(saved(moved), first)


def test_a_converted_copy_is_not_left_to_pass_for_the_best():
    write_scripted([1, 2])
    train_here("--set=max_iter=2")
    Path("solver_best.caffemodel").write_text("converted")
    train_here("--resume")
    (copy,) = Path().rglob("solver_best.caffemodel")
    assert copy.parent.name.startswith("solver_replaced")


def test_a_finished_job_can_be_given_keep_best():
    write_scripted([1])
    train_here("--set=keep_best=")
    assert train_here("--resume") == train_here("--resume") == 0
    assert_best_is(2)
    assert not list(Path().glob("*replaced*"))


@pytest.mark.parametrize("fields", ["", "ema_decay: 0.5", "snapshot_format: BINARYPROTO"])
def test_the_best_weights_score_what_was_recorded(fields, logged):
    solver = SOLVER.replace("test_iter: 1", "test_iter: 10")
    net = random_net(4).replace("mirror: true", "")
    write_job(solver + f'keep_best: "loss" max_iter: 9 display: 1 {fields}', net)
    train_here()
    losses = re.findall(r"Test net output #1: loss = (\S+)", logged.text)[1:]
    assert len(losses) == 5
    assert record()["value"] == pytest.approx(min(map(float, losses)), rel=1e-5)
    logged.clear()
    (weights,) = Path().glob("solver_best.caffemodel*")
    command_here("test", "net.prototxt", f"--weights={weights}", "--iterations=10")
    found = float(re.findall(r"loss = (\S+)", logged.text)[-1])
    assert found == pytest.approx(record()["value"], rel=1e-5)


def test_a_test_that_updates_statistics_resumes_exactly():
    write_scripted([2, 1, 1])
    norm = 'type: "BatchNorm" batch_norm_param { use_global_stats: false }'
    net = Path("net.prototxt")
    net.write_text(net.read_text().replace('type: "BatchNorm"', norm))
    train_here()
    train_here("--snapshot=solver_iter_2.solverstate.h5", "--set=snapshot_prefix=again")
    assert_same_bits(saved("again_iter_6.caffemodel.h5"), saved("solver_iter_6.caffemodel.h5"))


@pytest.mark.slow
def test_ranks_stop_where_one_process_does(folder):
    fields = 'keep_best: "accuracy" patience: 2 max_iter: 99 global_batch: 8 ema_decay: 0.5'
    write_job(SOLVER + fields, random_net(4, batch_norm=False))
    train_here("--set=snapshot_prefix=alone")
    train = ["train", "solver.prototxt", "--resume"]
    run_jobs([(folder, "first", train), (folder, "again", train)], 2, folder)
    assert "Stopping early" in log_of(folder, "first")
    assert "Nothing to do" in log_of(folder, "again")
    alone = json.loads(Path("alone_best.json").read_text())
    assert record() == alone | {"search": record()["search"]}
    assert np.isfinite(alone["value"])
    for key, expected in saved("alone_best.caffemodel.h5").items():
        assert_close(saved(BEST)[key], expected)


def test_the_layer_tells_the_direction_before_the_name(logged):
    net = random_net(4).replace('top: "accuracy"', 'top: "loss3/top-1"')
    make_solver(SOLVER + 'keep_best: "loss3/top-1"', net)
    assert 'the highest "loss3/top-1"' in logged.text


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ('keep_best: "acuracy"', r'did you mean "accuracy"\?\); it has: accuracy, loss, total$'),
        ('keep_best: "copy"', 'no output "copy" that is one number'),
        ('keep_best: "total"', "add best_mode"),
        ('keep_best: "loss" best_test_net: 1', "keep_best needs a test"),
        ('keep_best: "loss" min_delta: -1', "min_delta must"),
        ("patience: 3", "patience needs keep_best"),
    ],
)
def test_mistakes_are_refused_at_the_start(fields, cause, logged):
    net = random_net(4) + layer("Reduction", "score", "total") + layer("TanH", "score", "copy")
    with pytest.raises(UserError, match=f"^solver.prototxt: .*{cause}"):
        make_solver(SOLVER + fields, net)
    assert command_here("check", "solver.prototxt") == 1
    assert re.search(cause, logged.messages[-1])
