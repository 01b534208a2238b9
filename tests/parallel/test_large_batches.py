"""BatchNorm over all ranks, 16-bit gradients, and the report of each rank's time."""

import re
import time

import numpy as np
import pytest

from mpicaffe.layers.data import Data
from mpicaffe.parallel.half_sum import narrow, widen
from mpicaffe.solvers.timing import Times, findings
from tests.support import cases
from tests.support.caffe_runs import solver_text
from tests.support.jobs import BASIC, FINAL, NET, TRAIN, on_hosts, probe, train_here
from tests.support.nets import write_job
from tests.support.processes import run
from tests.support.random_job import RANDOM_SOLVER, random_net
from tests.support.results import assert_close, recorded, saved

pytestmark = pytest.mark.usefixtures("folder")


def test_batch_norm_over_all_ranks_matches_one_process():
    solver = RANDOM_SOLVER + "random_seed: 1"
    write_job(solver, random_net(12))
    train_here()
    expected = saved(FINAL)
    write_job(solver, random_net(4))
    run(*TRAIN, "--sync_batch_norm", ranks=3)
    for key, array in saved(FINAL).items():
        assert_close(array, expected[key], what=key)


@pytest.mark.parametrize(
    ("ranks", "hosts", "options", "method"),
    [
        (3, 1, "snapshot_diff: true", "all-reduce in bfloat16"),
        pytest.param(4, 2, "", "and in bfloat16 between them", marks=pytest.mark.slow),
    ],
)
def test_16_bit_gradients_train_nearly_alike(ranks, hosts, options, method):
    write_job(solver_text("sgd") + options, cases.training_net(3 * cases.RANK_BATCH // ranks))
    assert method in run(*TRAIN, "--exchange=bfloat16", ranks=ranks, env=on_hosts(hosts))
    actual, exact = saved("solver_iter_10.caffemodel.h5"), recorded("solvers.npz", "sgd/")
    for key, array in actual.items():
        assert_close(array, exact[key], 1e-2, key)
    assert max(np.abs(array - exact[key]).max() for key, array in actual.items()) > 1e-5


def test_bfloat16_rounds_to_nearest_and_keeps_what_is_not_finite():
    def rounded(values):
        halves = np.empty(len(values), np.uint16)
        narrow(values, halves)
        return widen(halves)

    random = np.random.default_rng(0)
    values = random.normal(size=100_000) * 10.0 ** random.integers(-30, 30, 100_000)
    assert np.abs(rounded(values) / values - 1).max() <= 2**-8
    assert rounded(np.float32([257, 259, -257, np.inf])).tolist() == [256, 260, -256, np.inf]
    assert np.isnan(rounded(np.uint32([0x7FFFFFFF, 0xFFFFFFFF, 0x7F800001]).view("f4"))).all()


def test_the_report_names_a_straggler():
    write_job(BASIC + "max_iter: 6", NET + probe("Slow", "loss", "copy", "0.3 1"))
    log = run(*TRAIN, ranks=2)
    shares = re.findall(r"rank \d, host \S+: data (\d+)%, compute (\d+)%, waiting (\d+)%", log)
    (_, _, waiting), (_, compute, _) = shares
    assert int(waiting) > 50 and int(compute) > 50 and "Straggler: rank 1, host" in log


def test_the_report_comes_by_the_clock_and_names_slow_data(logged, monkeypatch):
    forward = Data.forward
    monkeypatch.setattr(Data, "forward", lambda *blobs: time.sleep(0.1) or forward(*blobs))
    write_job(BASIC + "max_iter: 28", NET)
    train_here("--report_minutes=0.02")
    assert logged.text.count("Time in iterations") >= 2 and "Slow data: rank 0" in logged.text


def test_only_what_stands_out_is_named():
    assert findings([Times(1, 8, 1, 0), Times(0, 9, 1, 0)], ["a", "b"]) == []
    (slow_disk,) = findings([Times(0, 4, 0, 6), Times(0, 4, 6, 0)], ["a", "b"])
    (slow_link,) = findings([Times(0, 4, 6, 0), Times(0, 4, 6, 0)], ["a", "b"])
    assert slow_disk.startswith("Slow snapshots") and slow_link.startswith("Slow exchange")
