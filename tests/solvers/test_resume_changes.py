"""What a resume does when the solver, the net, the data or the release has changed."""

import os
import shutil
from pathlib import Path

import pytest

from mpicaffe.errors import UserError
from mpicaffe.formats import plain, snapshot_files
from tests.support.cases import layer
from tests.support.databases import datum, sample_records, write_lmdb
from tests.support.jobs import BASIC, NET, TRAIN, snapshots, train_here
from tests.support.marks import slow
from tests.support.nets import make_solver, write_job
from tests.support.paths import FIXTURES
from tests.support.processes import run
from tests.support.random_job import random_net
from tests.support.recurrent_job import RECURRENT_NET, RECURRENT_SOLVER
from tests.support.results import assert_close, saved

pytestmark = pytest.mark.usefixtures("folder")
RELEASED = FIXTURES / "format_1" / "two_ranks"
CLIPPED = BASIC + "momentum: 0.9 clip_gradients: 0.1 random_seed: 1 "


def changes(logged):
    prefix = "Since the snapshot, "
    return [line.removeprefix(prefix) for line in logged.messages if line.startswith(prefix)]


def test_every_change_is_logged_and_nothing_else(logged):
    net = random_net(4)
    write_job(BASIC + "max_iter: 2 weight_decay: 0.1 test_iter: 1 test_interval: 9", net)
    train_here()
    train_here("--snapshot=solver_iter_2.solverstate.h5")
    assert not changes(logged)
    write_lmdb("more_lmdb", list(map(datum, *sample_records())) * 2)
    shutil.rmtree("train_lmdb"), os.rename("more_lmdb", "train_lmdb")
    write_job(BASIC + "max_iter: 3 test_iter: 1 test_interval: 9", net.replace('"ReLU"', '"TanH"'))
    train_here("--resume")
    found = changes(logged)
    assert found[:2] == [
        "the solver's max_iter has changed from 2 to 3",
        "the solver's weight_decay has changed from 0.1 to nothing",
    ]
    assert [line.split(" has changed")[0] for line in found[2:]] == [
        'layer "relu" of the training net',
        'the number of records of "data" in the training net',
        'layer "relu" of test net #0',
        'the number of records of "data" in test net #0',
    ]
    assert '"ReLU"' in found[2] and '"TanH"' in found[2]
    logged.clear()
    train_here("--resume", "--set=base_lr=0.5")
    assert "Nothing to do" in logged.text
    assert changes(logged) == ["the solver's base_lr has changed from 0.01 to 0.5"]


def test_another_solver_types_history_is_refused():
    make_solver(BASIC + "max_iter: 1", NET).solve()
    with pytest.raises(UserError, match=r'history of solver type "SGD".*"AdaGrad".*--weights'):
        make_solver(BASIC + 'type: "AdaGrad"').snapshots.restore("solver_iter_1.solverstate.h5")


def train_clipped(last, batch, passes, *flags):
    write_job(
        CLIPPED + f"max_iter: {last} iter_size: {passes}", random_net(batch, batch_norm=False)
    )
    train_here(*flags)
    return saved(f"solver_iter_{last}.caffemodel.h5")


def test_clipping_stays_the_same_when_the_global_batch_is_split_anew(logged):
    expected = train_clipped(8, 6, 2)
    assert "Gradient clipping" in logged.text
    train_clipped(2, 6, 2)
    for last, batch, passes in ((4, 12, 1), (6, 12, 1), (8, 3, 4)):
        actual = train_clipped(last, batch, passes, "--resume")
    for key, array in expected.items():
        assert_close(actual[key], array, 1e-5, key)
    logged.clear()
    train_clipped(9, 3, 1, "--resume")  # another global batch: Caffe's formula again
    assert "Clipping as with" not in logged.text


def test_a_layer_that_only_the_test_net_has_gets_its_weights_again(logged):
    def judge(value, phase=""):
        options = f"num_output: 1 bias_term: false weight_filler {{ value: {value} }}"
        return layer(
            "InnerProduct", "one", "verdict", f"inner_product_param {{ {options} }} {phase}"
        )

    options = "dummy_data_param { shape { dim: [1, 1] } data_filler { value: 1 } }"
    one = layer("DummyData", "", "one", options)
    make_solver(BASIC, one + judge(7)).snapshots.save()
    Path("solver_iter_0.caffemodel.h5").rename("judge.h5")
    Path("solver_iter_0.solverstate.h5").unlink()
    solver = BASIC + 'test_iter: 1 test_interval: 2 weights: "judge.h5"'
    write_job(solver, one + judge(1, "include { phase: TEST }"))
    train_here("--resume", "--set=max_iter=1")
    logged.clear()
    train_here("--resume", "--set=max_iter=2")
    assert "Resuming from" in logged.text and "verdict = 7" in logged.text


def released_job(suffix, batch_size=4):
    for path in RELEASED.glob(f"solver_iter_[24].*[le]{suffix}"):
        shutil.copy(path, ".")
    write_job(RECURRENT_SOLVER, RECURRENT_NET.replace("batch_size: 4", f"batch_size: {batch_size}"))


@pytest.mark.parametrize("suffix", slow(".h5", ""))
def test_a_job_of_the_first_release_goes_on_to_its_result(suffix):
    released_job(suffix)
    # That release gave each rank its own recurrent state, so only without it can results agree.
    write_job(RECURRENT_SOLVER, RECURRENT_NET.replace("filler { value: 1 }", "filler { value: 0 }"))
    log = run(*TRAIN, "--resume", "--snapshot_keep=1", ranks=2)
    assert f"Resuming from solver_iter_4.solverstate{suffix}" in log
    actual = saved("solver_iter_8.caffemodel.h5")
    for key, array in saved(RELEASED / "separate_steps.caffemodel").items():
        assert_close(actual[key], array, what=key)
    assert not list(Path().glob("solver_iter_[246].*"))


def test_the_first_releases_sequences_go_on_from_its_last_rank():
    released_job(".h5")
    solver = make_solver(RECURRENT_SOLVER)
    solver.snapshots.restore("solver_iter_4.solverstate.h5")
    first, last = snapshot_files.read_resume("solver_iter_4.solverstate.h5").nets[0].carried
    state = solver.net.nodes[-1].layer.carried_state()
    assert first != last and list(map(plain.encode_array, state)) == last


@pytest.mark.parametrize("suffix", [".h5", ""])
def test_the_first_releases_snapshots_are_pruned_over_later_resumes(suffix):
    released_job(suffix)
    train_here("--resume", "--set=max_iter=6")
    train_here("--resume", "--snapshot_keep=2")
    assert snapshots() == [6, 8] and not list(Path().glob("solver_iter_[24].*"))


def test_clipping_is_refused_where_the_first_releases_snapshot_cannot_tell_how():
    released_job(".h5", batch_size=8)
    with pytest.raises(UserError, match=r"iter_4.*does not record its iter_size.*on 2 rank"):
        train_here("--resume")
