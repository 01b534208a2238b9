"""Gradients that are exchanged in 16 bits."""

from types import SimpleNamespace

import numpy as np
import pytest

from mpicaffe.parallel.bfloat16 import Bfloat16Sum
from tests.support import cases
from tests.support.caffe_runs import solver_text
from tests.support.jobs import TRAIN, on_hosts
from tests.support.nets import write_job
from tests.support.processes import run
from tests.support.results import assert_close, recorded, saved

pytestmark = pytest.mark.usefixtures("folder")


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
        def deliver(sent, received):
            received[...] = sent

        alone = SimpleNamespace(
            ranks=1, barrier=lambda: None, all_to_all=deliver, all_gather_array=deliver
        )
        values = values.copy()
        with np.errstate(invalid="ignore"):
            Bfloat16Sum(alone).all_reduce(values)
        return values

    random = np.random.default_rng(0)
    values = random.normal(size=100_000) * 10.0 ** random.integers(-30, 30, 100_000)
    assert np.abs(rounded(values) / values - 1).max() <= 2**-8
    assert rounded(np.float32([257, 259, -257, np.inf])).tolist() == [256, 260, -256, np.inf]
    assert np.isnan(rounded(np.uint32([0x7FFFFFFF, 0xFFFFFFFF, 0x7F800001]).view("f4"))).all()
