"""Margins and centres on several ranks, and over a resume."""

import re

import numpy as np
import pytest

from tests.support.cases import layer, learned
from tests.support.data_files import write_hdf5
from tests.support.jobs import train_here
from tests.support.rank_jobs import XAVIER, final_weights, log_of, run_jobs, scores_in
from tests.support.results import assert_close, assert_same_bits

MARGIN = f"num_output: 3 type: QUADRUPLE base: 12 gamma: 1 {XAVIER}"
BIAS = "bias_base: 0 bias_gamma: -0.02 bias_min: -1"
COSINES = f"inner_product_param {{ num_output: 3 normalize: true {XAVIER} }}"
HEADS = (
    learned("InnerProduct", "x", "h", 5)
    + layer("MarginInnerProduct", "h label", "a lambda", f"margin_inner_product_param {{{MARGIN}}}")
    + layer("SoftmaxWithLoss", "a label", "sphere")
    + layer("Normalize", "h", "unit")
    + layer("InnerProduct", "unit", "b", COSINES)
    + layer("LabelSpecificAdd", "b label", "b bias", f"label_specific_add_param {{{BIAS}}}", "add")
    + layer("SoftmaxWithLoss", "b label", "additive")
    + layer("CenterLoss", "h label", "centres", "center_loss_param{num_output: 3} loss_weight: 0.1")
)
TRAIN = ["train", "solver.prototxt", "--engine=reference"]


def write(folder, batch):
    folder.mkdir()
    random = np.random.RandomState(0)
    write_hdf5(folder / "d.h5", x=random.randn(40, 4), label=random.randint(3, size=40) * 1.0)
    (folder / "d.txt").write_text("d.h5")
    options = 'hdf5_data_param {{ source: "d.txt" batch_size: {} }} include {{ phase: {} }}'
    sources = (options.format(*each) for each in ((batch, "TRAIN"), (4, "TEST")))
    data = "".join(layer("HDF5Data", "", "x label", each) for each in sources)
    (folder / "net.prototxt").write_text(data + HEADS)
    (folder / "solver.prototxt").write_text(
        """net: "net.prototxt" lr_policy: "fixed" base_lr: 0.1 momentum: 0.9 weight_decay: 0.01
        random_seed: 1 iter_size: 2 max_iter: 6 snapshot: 3 test_iter: 3 test_interval: 2
        display: 1"""
    )
    return folder


@pytest.mark.slow
def test_two_ranks_are_one_process_and_resume_to_the_bit(tmp_path):
    one, two, again = write(tmp_path / "1", 8), write(tmp_path / "2", 4), write(tmp_path / "3", 4)
    run_jobs([(one, "log", TRAIN)], 1, tmp_path)
    resume = [*TRAIN, f"--snapshot={two}/solver_iter_3.solverstate.h5"]
    run_jobs([(two, "log", TRAIN), (again, "log", resume)], 2, tmp_path)
    scores = scores_in(log_of(two, "log"))
    assert_close(scores, scores_in(log_of(one, "log")))
    for key, array in final_weights(one).items():
        assert_close(final_weights(two)[key], array, what=key)
    assert scores_in(log_of(again, "log")) == scores[len(scores) // 2 :]
    assert_same_bits(final_weights(again), final_weights(two))


def test_annealing_goes_on_when_iter_size_changes(tmp_path, monkeypatch, logged, caplog):
    monkeypatch.chdir(write(tmp_path / "job", 4))
    assert train_here(TRAIN[-1], "--set=max_iter=2") == 0
    assert train_here(TRAIN[-1], "--set=max_iter=4", "--set=iter_size=1", "--resume") == 0
    found = re.findall(r"Train net output #\d+: lambda = (\S+)", caplog.text)
    assert list(map(float, found)) == pytest.approx([12 / (1 + n) for n in (2, 4, 5, 6)], 1e-4)
