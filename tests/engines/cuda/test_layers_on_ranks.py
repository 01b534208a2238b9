"""Counts of labels and sequences that span batches, on two stand-ins for a GPU."""

import pytest

from tests.support import fake_gpu
from tests.support.gpu_fixtures import needs_compiler, stand_in  # noqa: F401
from tests.support.processes import failure, run
from tests.support.rank_jobs import Job, final_weights, scores_in
from tests.support.results import assert_close

pytestmark = [needs_compiler, pytest.mark.slow]
TRAIN = "train", "solver.prototxt"


def test_two_gpus_count_valid_labels_as_one_process_does(tmp_path, monkeypatch):
    logs = []
    for ranks, flags in (1, []), (2, ["--gpu=0,1"]):
        Job(ignores=True).write(tmp_path / str(ranks), ranks)
        monkeypatch.chdir(tmp_path / str(ranks))
        logs.append(run(*TRAIN, *flags, ranks=ranks, env=fake_gpu.environment() if flags else None))
    assert "Using GPUs 0, 1" in logs[1]
    assert_close(scores_in(logs[1]), scores_in(logs[0]))
    for key, array in final_weights(tmp_path / "1").items():
        assert_close(final_weights(tmp_path / "2")[key], array, what=key)


def test_two_gpus_refuse_sequences_that_span_batches(tmp_path, monkeypatch):
    Job(inner="LSTM").write(tmp_path / "job", 2)
    monkeypatch.chdir(tmp_path / "job")
    message = failure(*TRAIN, "--gpu=0,1", ranks=2, env=fake_gpu.environment())
    assert "make each batch hold whole sequences" in message
    assert not list(tmp_path.glob("job/*.solverstate*"))
