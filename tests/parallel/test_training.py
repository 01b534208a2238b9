"""Jobs of several real ranks."""

import ast
import os
import re
from pathlib import Path

import numpy as np
import pytest

from mpicaffe.formats.snapshot_files import read_snapshot
from tests.support import cases
from tests.support.caffe_runs import assert_same_log, assert_weights_match, caffe_log, solver_text
from tests.support.cases import data_layer, layer, learned
from tests.support.databases import sample_records
from tests.support.jobs import BASIC, FINAL, NET, TRAIN, on_hosts, probe, train_here
from tests.support.marks import slow
from tests.support.nets import write_job
from tests.support.paths import FIXTURES
from tests.support.processes import messages, run
from tests.support.random_job import RANDOM_SOLVER, random_net
from tests.support.results import assert_close, assert_same_bits, saved

pytestmark = pytest.mark.usefixtures("folder")
QUICK = ("sgd", "adam", "after_backward")


@pytest.mark.parametrize(
    "name", [*QUICK, *slow(*(name for name in cases.SOLVER_CASES if name not in QUICK))]
)
def test_three_ranks_match_caffe_with_three_times_the_batch(name):
    write_job(solver_text(name) + cases.TESTING, NET)
    log = run(*TRAIN, ranks=3)
    assert_weights_match("solver_iter_10.caffemodel.h5", name)
    assert_same_log(messages(log), caffe_log(name))
    assert re.search(r'Global batch of "data": (12|24|36) \(batch_size 4 x 3 rank', log)


@pytest.mark.parametrize(("setting", "count"), [("reduce_buckets: 2", 2), ("", 5)])
def test_reduce_buckets_sets_their_number(setting, count):
    write_job(solver_text("sgd"), NET + setting)
    assert f"in {count} bucket(s)" in run(*TRAIN, ranks=3)
    assert_weights_match("solver_iter_10.caffemodel.h5", "sgd")


@pytest.mark.parametrize(
    ("ranks", "hosts", "method"),
    [
        (4, 2, "shared memory between 2 ranks on each of 2 host(s), which shard the optimiser"),
        pytest.param(3, 2, "an optimiser sharded over 3 ranks", marks=pytest.mark.slow),
        pytest.param(12, 12, "all-reduce", marks=pytest.mark.slow),
    ],
)
def test_ranks_on_several_hosts_match_caffe(ranks, hosts, method):
    write_job(
        solver_text("adam") + "snapshot: 5", cases.training_net(3 * cases.RANK_BATCH // ranks)
    )
    split = on_hosts(hosts)
    assert f"by {method}" in run(*TRAIN, ranks=ranks, env=split)
    assert_weights_match("solver_iter_10.caffemodel.h5", "adam")
    os.remove("solver_iter_10.caffemodel.h5")
    run(*TRAIN, "--snapshot=solver_iter_5.solverstate.h5", ranks=ranks, env=split)
    assert_weights_match("solver_iter_10.caffemodel.h5", "adam")


@pytest.mark.parametrize(
    ("ranks", "hosts", "setting"),
    [
        (4, 4, ""),
        (2, 2, "clip_gradients: 1e30"),  # all-reduce
        (2, 1, "local_lr_auto: true"),  # updates one parameter at a time
        pytest.param(4, 2, "", marks=pytest.mark.slow),
    ],
)
def test_a_bucket_of_more_pieces_than_are_in_flight_arrives_whole(ranks, hosts, setting):
    wide = layer("InnerProduct", "data", "wide", "inner_product_param { num_output: 140009 }")
    # Every weight starts at zero, and gets a gradient of the same order.
    head = wide + layer("Reduction", "wide", "total", "loss_weight: 1")
    results = []
    for count, env in ((1, None), (ranks, on_hosts(hosts))):
        write_job(BASIC + f"max_iter: 2 momentum: 0.9 {setting}", data_layer(4 // count) + head)
        run(*TRAIN, ranks=count, env=env)
        history = read_snapshot("solver_iter_2.solverstate.h5").state.history[0]
        results.append((saved("solver_iter_2.caffemodel.h5")["wide/0"], history))
    for alone, together in zip(*results, strict=True):
        assert alone.nbytes > 56 << 20 and alone.any(axis=1).all()
        assert_close(together, alone / ranks)  # the ranks' sums are averaged


@pytest.mark.parametrize("hosts", [1, 2])
def test_a_built_in_solver_updates_while_backward_goes_on(hosts):
    net = (
        data_layer(2)
        + layer("Scale", "data", "early")
        + probe("AwaitWeights", "early", "held")
        + layer("Scale", "held", "late", "loss_weight: 1", name="watched")
    )
    write_job(BASIC + "max_iter: 1", net)
    run(*TRAIN, ranks=2, env=on_hosts(hosts))
    for rank in range(2):
        seen = np.load(f"during_backward_{rank}.npy")
        assert (seen != 1).all() and (
            seen == saved("solver_iter_1.caffemodel.h5")["watched/0"]
        ).all()


@pytest.mark.parametrize(
    ("setting", "patience", "expected"), [("", 60, [[1.5]]), ("layer_wise_reduce: false", 0.5, [])]
)
def test_the_first_bucket_is_reduced_before_backward_ends(setting, patience, expected):
    net = (
        data_layer(2)
        + layer("Scale", "data", "early")
        + probe("AwaitUpdate", "early", "held", patience)
        + layer("RankBias", "held", "late", "loss_weight: 1")
    )
    write_job(BASIC + f'type: "Recording" max_iter: 1 {setting}', net)
    run(*TRAIN, ranks=2)
    for rank in range(2):  # the ranks' gradients were 1 and 2
        assert ast.literal_eval(Path(f"during_backward_{rank}").read_text()) == expected
        assert np.load(f"seen_by_{rank}.npy") == 10  # rank 0's value was broadcast


@pytest.mark.parametrize("hosts", [1, *slow(3)])
def test_a_resumed_job_ends_on_the_same_bits(hosts):
    # Only a large bucket has its update, and so its history, divided among hosts.
    wide = learned("InnerProduct", "data", "wide", 12000)
    wide += layer("SoftmaxWithLoss", "wide label", "wide_loss")
    write_job(RANDOM_SOLVER, random_net(4) + wide * (hosts > 1))
    unbroken = run(*TRAIN, ranks=3, env=on_hosts(hosts))
    expected = saved(FINAL)
    os.remove(FINAL)
    resumed = run(
        *TRAIN, "--snapshot", "solver_iter_5.solverstate.h5", ranks=3, env=on_hosts(hosts)
    )
    assert_same_bits(saved(FINAL), expected)
    lines = [line for line in messages(resumed) if not line.startswith("Moved ")]
    assert lines[-3:] == messages(unbroken)[-3:]


@pytest.mark.slow
def test_the_logged_seed_repeats_the_job_on_another_rank_count():
    write_job(RANDOM_SOLVER, random_net(3, batch_norm=False))
    (seed,) = re.findall(r"Random seed: (\d+)", run(*TRAIN, ranks=4))
    expected = saved(FINAL)
    write_job(RANDOM_SOLVER + f"random_seed: {seed}", random_net(12, batch_norm=False))
    run(*TRAIN)
    for key, array in saved(FINAL).items():
        assert_close(array, expected[key], what=key)
    write_job(RANDOM_SOLVER)
    assert f"Random seed: {seed}" not in run(*TRAIN)


@pytest.mark.slow
def test_sixteen_ranks_match_one():
    write_job(RANDOM_SOLVER + "random_seed: 1", random_net(32))
    run(*TRAIN)
    expected = saved(FINAL)
    write_job(RANDOM_SOLVER + "random_seed: 1", random_net(2))
    assert "16 rank(s)" in run(*TRAIN, "--sync_batch_norm", ranks=16)
    for key, array in saved(FINAL).items():
        assert_close(array, expected[key], what=key)


@pytest.mark.parametrize("buckets", [0, 2])  # with several, the statistics go during backward
def test_batch_norm_statistics_are_averaged_over_the_ranks(buckets):
    halving = "batch_norm_param { moving_average_fraction: 0.5 }"
    net = data_layer(2, transform="") + layer("BatchNorm", "data", "y", halving)
    net += "".join(layer("Scale", "y", f"z{index}", "loss_weight: 1") for index in range(buckets))
    write_job(BASIC + "max_iter: 2", net)
    assert f"in {buckets} bucket(s)" in run(*TRAIN, ranks=3)
    weights = saved("solver_iter_2.caffemodel.h5")
    first, second = (batch.mean(axis=(0, 2, 3)) for batch in np.split(sample_records()[0][:12], 2))
    assert_close(weights["y/0"], first / 2 + second, 1e-6)
    assert weights["y/2"] == 1.5


@pytest.mark.slow
def test_scores_do_not_depend_on_the_rank_count():
    write_job("", NET)

    def scores(ranks):
        log = run(
            "test", "net.prototxt", FIXTURES / "start.caffemodel", "-iterations=3", ranks=ranks
        )
        return messages(log[log.index("Running for") :])[1:]

    assert scores(1) == scores(2) == scores(4)


def test_batch_norm_over_all_ranks_matches_one_process():
    solver = RANDOM_SOLVER + "random_seed: 1"
    write_job(solver, random_net(12))
    train_here()
    expected = saved(FINAL)
    write_job(solver, random_net(4))
    run(*TRAIN, "--sync_batch_norm", ranks=3)
    for key, array in saved(FINAL).items():
        assert_close(array, expected[key], what=key)
