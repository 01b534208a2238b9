"""`global_batch` and `epochs`."""

import re
from pathlib import Path

import pytest

from mpicaffe.errors import UserError
from mpicaffe.formats import prototxt
from mpicaffe.solvers.batches import split_batch
from tests.support.cases import data_layer, layer, learned
from tests.support.jobs import BASIC, command_here, probe, snapshots, train_here
from tests.support.nets import make_solver, write_job
from tests.support.random_job import random_net
from tests.support.rank_jobs import log_of, run_jobs
from tests.support.results import assert_close, saved

pytestmark = pytest.mark.usefixtures("folder")
IGNORING = "loss_param { ignore_label: 1 }"


def classifier(batch_size, loss=""):
    return (
        data_layer(batch_size, transform="crop_size: 6 mirror: true scale: 0.01")
        + learned("InnerProduct", "data", "hidden", 8)
        + layer("Dropout", "hidden", "hidden", name="drop")
        + learned("InnerProduct", "hidden", "score", 3)
        + layer("SoftmaxWithLoss", "score label", "loss", loss)
    )


def split(total, ranks, net):
    write_job(BASIC + f"global_batch: {total}", net)
    param, net = prototxt.read_solver("solver.prototxt"), prototxt.read_net("net.prototxt")
    parts = split_batch(net, param, ranks).parts
    return net.layer[0].data_param.batch_size, param.iter_size, parts


@pytest.mark.parametrize(
    ("total", "ranks", "loss", "expected"),
    [
        (256, 1, "", (64, 4, 1)),
        (256, 2, "", (64, 2, 2)),
        (256, 64, "", (4, 1, 64)),
        (192, 2, "", (48, 2, 2)),
        (10, 1, "", (10, 1, 1)),
        (256, 2, IGNORING, (64, 2, 1)),
        (256, 64, IGNORING, (4, 1, 16)),
        (192, 2, IGNORING, (32, 3, 2)),
        (192, 2, "softmax_param { class_weight: [1, 2, 3] }", (32, 3, 2)),
        (192, 2, "loss_param { label_smoothing: 0.1 }", (48, 2, 2)),
    ],
)
def test_a_rank_takes_no_more_than_the_net_states(total, ranks, loss, expected):
    assert split(total, ranks, classifier(64, loss)) == expected


def test_what_cannot_be_split_names_the_nearest_batches():
    with pytest.raises(UserError, match=r"3 rank.* of 256 evenly; .* are 255 and 258$"):
        split(256, 3, classifier(64))
    with pytest.raises(UserError, match=r"the nearest that they can is 64$"):
        split(32, 64, classifier(64))
    second = data_layer(4).replace('"data"', '"more"').replace('"label"', '"other"')
    assert split(32, 2, classifier(8) + second)[:2] == (8, 2)
    with pytest.raises(UserError, match=r"differ in batch_size.* are 16 and 32$"):
        split(24, 2, classifier(8) + second)


@pytest.mark.parametrize(
    ("net", "name"),
    [
        (classifier(8, "loss_param { normalization: NONE }"), "loss"),
        (classifier(8) + probe("Brake", "score", "own"), "own"),
        (classifier(8) + layer("Reduction", "score", "sum", "loss_weight: 1"), "sum"),
        (classifier(8) + layer("TanH", "score", "each", "loss_weight: 1"), "each"),
        (classifier(8) + layer("Slice", "score", "a b", "slice_param { axis: 0 }"), "a"),
    ],
)
def test_a_layer_that_takes_its_batch_whole_keeps_it(net, name):
    write_job(BASIC + "max_iter: 1", net)
    with pytest.raises(UserError, match=rf'layer "{name}".*has to stay 8.* are 8 and 16'):
        train_here("--global_batch=12")
    assert train_here("--global_batch=16") == 0


@pytest.mark.parametrize("ranks", [4, pytest.param(3, marks=pytest.mark.slow)])
def test_ranks_give_one_processes_result_and_resume_it(ranks, folder):
    """The first two jobs count labels, in groups of 4 and 2 ranks, or of 1 and 3."""
    solver = BASIC + "momentum: 0.9 clip_gradients: 0.3 random_seed: 1 epochs: 2 snapshot: 2 "
    jobs = {
        "fours": (classifier(4, IGNORING), "global_batch: 12"),
        "sixes": (classifier(6, IGNORING), "global_batch: 12"),
        "plain": (classifier(6), "global_batch: 12"),
        "nvcaffe": (classifier(6), 'global_batch: 12 dialect: "nvcaffe"'),
    }
    commands = []
    for name, (net, fields) in jobs.items():
        Path(f"{name}_net.prototxt").write_text(net)
        Path(f"{name}.prototxt").write_text(solver.replace("net.", f"{name}_net.") + fields)
        train = ["train", f"{name}.prototxt"]
        command_here(*train)
        resumed = [f"--snapshot={name}_iter_4.solverstate.h5", f"--set=snapshot_prefix={name}_4"]
        commands.append((folder, name, [*train, f"--set=snapshot_prefix={name}_0"]))
        commands.append((folder, f"{name}_resumed", [*train, *resumed]))
    run_jobs(commands, ranks, folder)
    for name in jobs:
        assert 'Global batch of "data": 12 ' in log_of(folder, name)
        changes = re.findall("Since the snapshot, (.*) has", log_of(folder, f"{name}_resumed"))
        assert changes == ["the solver's snapshot_prefix"]
        for start in (0, 4):
            found = saved(f"{name}_{start}_iter_9.caffemodel.h5")
            for key, expected in saved(f"{name}_iter_9.caffemodel.h5").items():
                assert_close(found[key], expected, what=f"{name} {start} {key}")


def test_epochs_set_every_length(logged):
    fields = """net: "net.prototxt" base_lr: 0.01 lr_policy: "multistep" gamma: 0.1 test_iter: 1
        epochs: 3 snapshot_epochs: 1.5 warmup_epochs: 0.5 step_epochs: [1, 2] """
    solver = make_solver(fields, random_net(8))  # an epoch is 6.25 iterations
    param = solver.param
    assert (param.max_iter, param.warmup_iter, list(param.stepvalue)) == (19, 4, [7, 13])
    solver.solve()
    assert snapshots() == [10, 19]
    assert re.findall(r"Iteration (\d+), Testing", logged.text) == ["0", "7", "14", "19"]
    assert make_solver(BASIC + "epochs: 1.1", classifier(5)).param.max_iter == 11


@pytest.mark.parametrize("policy", ['"poly" power: 2', '"cosine"'])
def test_the_rate_follows_the_epochs(policy):
    def rates(lengths):
        text = f'net: "net.prototxt" base_lr: 0.1 lr_policy: {policy} {lengths}'
        return list(map(make_solver(text, classifier(5)).optimizer.schedule.rate, range(20)))

    assert rates("epochs: 2 warmup_epochs: 0.3") == rates("max_iter: 20 warmup_iter: 3")


def test_the_command_line_wins_in_either_unit(logged):
    write_job(BASIC + "max_iter: 99", classifier(10))
    train_here("--epochs=1")
    write_job(BASIC + "epochs: 99")
    train_here("--set=max_iter=7")
    assert snapshots() == [5, 7]
    assert "ignored" not in logged.text
    assert make_solver(BASIC + "epochs: 1 max_iter: 3").param.max_iter == 5
    assert "max_iter is ignored" in logged.text


def test_a_short_trial_keeps_the_tests_that_epochs_implied():
    write_job(BASIC + "epochs: 99 exact_test: true", random_net(8))
    assert prototxt.read_solver("solver.prototxt", ["max_iter=2"]).test_epochs == 1
    assert train_here("--set=max_iter=2") == 0 and snapshots() == [2]
    with pytest.raises(UserError, match="a --set would undo --epochs"):
        train_here("--epochs=1", "--set=max_iter=2")


def test_test_epochs_alone_make_no_test(logged):
    assert not make_solver(BASIC + "test_epochs: 1", random_net(8)).test_nets
    assert "test_epochs is ignored" in logged.text


def test_a_warm_up_that_never_ends_and_tiny_passes_are_named(logged):
    make_solver(BASIC + "epochs: 1 warmup_epochs: 1 global_batch: 15", classifier(10))
    assert "outlasts" not in logged.text and "passes of only" not in logged.text
    make_solver(BASIC + "epochs: 1 warmup_epochs: 5 global_batch: 13", classifier(10))
    assert "warm-up of 20 iterations outlasts max_iter, 4" in logged.text
    assert re.search("13 records .* passes of only 1, .* a multiple of 10 ", logged.text)


def test_a_rerun_counts_the_same_epochs(logged):
    write_job(BASIC + "epochs: 1", classifier(10))
    assert train_here("--resume") == train_here("--resume") == 0
    assert logged.text.count("Nothing to do") == 1
    with pytest.raises(UserError, match="miscounted; give --global_batch 10"):
        train_here("--resume", "--epochs=2", "--set=iter_size=2")
    train_here("--resume", "--epochs=2")
    assert snapshots() == [5, 10]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ("epochs: 0", "epochs must be a number above 0, not 0"),
        ("epochs: 0 exact_test: true", "epochs must be a number above 0, not 0"),
        ("epochs: 1 test_iter: 1 test_interval: 0", "need a test_interval above 0"),
        ("epochs: nan", "not nan"),
        ("epochs: 1e30", "is more than"),
        ("global_batch: 0", "global_batch must be from 1"),
    ],
)
def test_bad_values_are_refused(fields, cause):
    with pytest.raises(UserError, match=f"^solver.prototxt: .*{cause}"):
        make_solver(BASIC + fields, classifier(10))


def test_a_net_without_records_is_refused_by_name():
    net = layer("DummyData", "", "noise", "dummy_data_param { shape { dim: 2 } }")
    with pytest.raises(UserError, match=r'only layer "noise" \(DummyData\); give max_iter'):
        make_solver(BASIC + "epochs: 1", net)
    with pytest.raises(UserError, match="global_batch needs a batch_size"):
        make_solver(BASIC + "global_batch: 4", net)


def test_check_shows_the_split_and_the_length(capsys):
    write_job(BASIC + "epochs: 4", classifier(4))
    assert command_here("check", "solver.prototxt", "--ranks=5", "--global_batch=40") == 0
    assert "batch_size 4 x 5 rank(s) x iter_size 2), so 5 iterations" in capsys.readouterr().out
    assert command_here("check", "solver.prototxt", "--ranks=3", "--global_batch=40") == 1
