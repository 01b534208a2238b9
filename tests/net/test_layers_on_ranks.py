"""What two ranks make of each kind of Python layer. One launch runs all the jobs."""

import random

import h5py
import numpy as np
import pytest

from tests.support.cases import layer
from tests.support.rank_jobs import (
    TEST,
    TRAIN,
    Job,
    final_weights,
    log_of,
    notes,
    python,
    run_jobs,
    scores_in,
)
from tests.support.results import assert_close, assert_same_bits

DEALT, OWN = "gives every rank the same stream", "gives each rank its own data"
SOURCES = {
    "Sequential": DEALT,
    "Augmented": DEALT,
    "AugmentedByRank": DEALT,
    "Rotating": DEALT,
    "Threaded": DEALT,
    "Working": DEALT,
    "Sharded": OWN,
    "ShardedAfterOneBatch": OWN,
    "ShardedInSecret": OWN,
    "Unseeded": OWN,
    "UnseededEpochs": OWN,
}
RESUMED = "Augmented", "Working", "Sharded", "Unseeded", "UnseededEpochs"
AS_ALONE = {
    "short test": Job(metric="Metric", test_iter=2),
    "short Python test": Job(test_source="Sequential", metric="Tally", test_iter=2),
    "drawing first test": Job(source="Seeded", test_source="Seeded"),
    "buffers and counts": Job(inner="Buffered", ignores=True),
    "thread that shards": Job(test_source="ShardedInAThread"),
    "grid and counts": Job(ignores=True),
}
JOBS = (
    {name: Job(source=name) for name in SOURCES}
    | AS_ALONE
    | {
        "pictures": Job(),
        "stateless": Job(metric="Stateless"),
        "metric": Job(metric="Metric"),
        "secret test": Job(test_source="ShardedInSecret"),
        "unseeded test": Job(test_source="UnseededEpochs"),
        "centres and counts": Job(inner="Centred", ignores=True),
        "output": Job(),
        "drawing test": Job(source="Shuffled", test_source="Shuffled", metric="Metric"),
    }
)
SNAPSHOT_BY_HAND = """import caffe
solver = caffe.get_solver("solver.prototxt")
solver.step(2)
if caffe.root_solver(): solver.snapshot()
"""


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    """The folder in which each job has its own, and its resumed run another."""
    root, commands = tmp_path_factory.mktemp("jobs"), []
    for name, job in JOBS.items():
        job.write(root / name, 2)
        commands.append((root / name, "run", job.arguments()))
        if name in RESUMED:
            job.write(root / f"{name} resumed", 2)
            commands.append((root / f"{name} resumed", "run", job.arguments(resume=root / name)))
    for name, job in AS_ALONE.items():
        job.write(root / f"{name} alone", 1)
    for name, kind in ("grid and counts", "Grid"), ("pictures", "Pictures"):
        with (root / name / "net.prototxt").open("a") as file:
            file.write(python(kind, "", "more", TRAIN))
    run_jobs(
        [(root / f"{n} alone", "run", job.arguments()) for n, job in AS_ALONE.items()], 1, root
    )
    with (root / "output" / "net.prototxt").open("a") as file:
        for name, phase in ("train", TRAIN), ("test", TEST):
            options = f'hdf5_output_param {{ file_name: "{name}.h5" }} {phase}'
            file.write(layer("HDF5Output", "x label", "", options, name))
    for name in "by hand", "by hand resumed":
        JOBS["Sharded"].write(root / name, 2)
    (root / "by hand" / "stop.py").write_text(SNAPSHOT_BY_HAND)
    state = root / "by hand" / "solver_iter_2.solverstate.h5"
    commands.append((root / "by hand", "run", ["run", "stop.py"]))
    commands.append((root / "by hand resumed", "run", ["run", "solve.py", str(state)]))
    failing = [command for command in commands if command[0].name.startswith(("secret", "centres"))]
    run_jobs([command for command in commands if command not in failing], 2, root)
    for command in failing:
        run_jobs([command], 2, root, may_fail=True)
    return root


def test_the_log_says_which_kind_of_stream_a_data_layer_gives(ran):
    for name, verdict in SOURCES.items():
        log = log_of(ran / name, "run")
        assert f'The layer "{name}" {verdict}' in log and "\nW" not in log, name
        pulls = 6 * 6 if verdict == DEALT else 6 * 3  # in 6 iterations of 6 batches
        assert [len(notes(ran / name, "trained", rank)) for rank in (0, 1)] == [pulls] * 2, name


def test_a_layer_with_its_own_data_loses_no_batch_to_the_comparison(ran):
    sharded = final_weights(ran / "Sharded")
    assert_same_bits(final_weights(ran / "ShardedInSecret"), sharded)
    assert_same_bits(final_weights(ran / "Sequential"), sharded)
    assert_same_bits(final_weights(ran / "Working"), sharded)


@pytest.mark.parametrize("name", AS_ALONE)
def test_two_ranks_give_one_process_s_result(ran, name):
    alone, log = ran / f"{name} alone", log_of(ran / name, "run")
    for key, array in final_weights(alone).items():
        assert_close(final_weights(ran / name)[key], array, what=key)
    np.testing.assert_allclose(scores_in(log), scores_in(log_of(alone, "run")), 1e-4)
    assert "run it in turn" not in log


def test_a_thread_that_draws_is_not_disturbed(ran):
    draw = random.Random(10)
    expected = [[draw.randrange(42), draw.randrange(42)] for _ in range(6 * 6)]
    assert [notes(ran / "Threaded", "trained", rank) for rank in (0, 1)] == [expected] * 2


def test_a_stream_that_hides_its_place_stays_in_step_with_the_labels(ran):
    assert f'The layer "Pictures" {DEALT}' in log_of(ran / "pictures", "run")


def test_random_numbers_without_a_seed_go_on_after_a_resume(ran):
    for name in RESUMED:
        assert_same_bits(final_weights(ran / f"{name} resumed"), final_weights(ran / name))
        log = log_of(ran / f"{name} resumed", "run")
        assert ("The resume is not exact" in log) == (name == "Working"), name


def test_ranks_whose_state_a_scripts_snapshot_lacks_do_not_start_again(ran):
    assert "holds the state of rank 0 alone" in log_of(ran / "by hand resumed", "run")
    assert_same_bits(final_weights(ran / "by hand resumed"), final_weights(ran / "Sharded"))


def test_only_a_test_with_state_is_left_to_rank_0(ran):
    def batches(name):
        return [len(notes(ran / name, "scored", rank)) for rank in (0, 1)]

    assert batches("stateless") == [4 * 3, 4 * 2] and batches("metric") == [4 * 5, 0]
    assert 'because the layer "Metric" keeps state' in log_of(ran / "metric", "run")
    assert "may give each rank another stream" in log_of(ran / "unseeded test", "run")


def test_a_test_that_draws_on_rank_0_alone_leaves_the_ranks_one_stream(ran):
    first, second = (notes(ran / "drawing test", "trained", rank) for rank in (0, 1))
    assert len(first) == 6 * 6 and first == second


def test_what_cannot_be_right_is_refused(ran):
    def errors(name):
        return "".join(path.read_text() for path in (ran / name).glob("run.*.log"))

    assert '"ShardedInSecret" gives each rank other test data' in errors("secret test")
    assert "its backward changes what its next forward reads" in errors("centres and counts")
    for name in "secret test", "centres and counts":
        assert "Optimization Done" not in errors(name)


def test_hdf5_output_holds_the_rows_of_all_ranks_in_order(ran):
    for name, rows in ("train", 6 * 12), ("test", 4 * 5 * 2):
        with h5py.File(ran / "output" / f"{name}.h5") as file:
            numbers = np.rint(file["data"][:, 0, 0, 0] * 42)
        np.testing.assert_array_equal(numbers, np.arange(rows) % 42)
