"""What the optimiser derives from its granularity."""

from dataclasses import replace

import pytest

from mpicaffe.formats.prototxt import read_solver
from mpicaffe.optim.rules import Granularity
from mpicaffe.parallel.job import Job
from mpicaffe.solvers import Solver
from tests.support import cases
from tests.support.nets import write_job

pytestmark = pytest.mark.usefixtures("folder")


@pytest.mark.parametrize(
    ("options", "granularity"),
    [
        ("", Granularity.ELEMENT),
        ('type: "Adam"', Granularity.ELEMENT),
        ("larc: true", Granularity.PARAMETER),
        ("snapshot_diff: true", Granularity.PARAMETER),
        ("clip_gradients: 1", Granularity.ALL),
        ("clip_gradients: 1 larc: true", Granularity.ALL),
    ],
)
def test_only_an_update_that_needs_the_whole_gradient_waits_for_it(
    options, granularity, monkeypatch
):
    text = f'net: "net.prototxt" lr_policy: "fixed" base_lr: 0.01 {options}'
    write_job(text, cases.training_net(2))
    monkeypatch.setattr(Job, "latest", None)
    context = replace(Job(None).create_context("reference"), visible=())
    solver, late = Solver(read_solver("solver.prototxt"), context), []
    monkeypatch.setattr(solver.optimizer, "update_all", lambda: late.append(solver.iter))
    solver.step(1)
    assert solver.optimizer.granularity is granularity
    assert late == ([0] if granularity is Granularity.ALL else [])
