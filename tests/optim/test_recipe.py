"""AdamW, the cosine policy, smoothing, class weights and the average, against PyTorch."""

import re
from pathlib import Path

import h5py
import numpy as np
import pytest

from mpicaffe.formats import binaryproto
from mpicaffe.formats.contents import LayerWeights, Weights
from mpicaffe.formats.schema import SolverParameter
from mpicaffe.formats.snapshot_files import read_state
from mpicaffe.optim.schedule import Schedule
from tests.support import gpu_checks, gpu_training
from tests.support import recipe_cases as job
from tests.support.gpu_fixtures import needs_compiler, stand_in  # noqa: F401
from tests.support.jobs import train_here
from tests.support.marks import slow
from tests.support.nets import write_job
from tests.support.paths import PLUGINS
from tests.support.rank_jobs import log_of, run_jobs, scores_in
from tests.support.results import assert_close, assert_same_bits, recorded, saved

COSTLY = ["everything", *slow("smoothed", "weighted")]
HALFWAY = "solver_iter_10.solverstate.h5"
OWN = (f"--plugin={PLUGINS}/recipe.py", "--set=type=OwnAdamW", "--set=lr_policy=own_cosine")


def write_case(name, ranks=1):
    case, layers = job.CASES[name], {}
    with h5py.File("d.h5", "w") as file:
        images, labels = job.records(case)
        file["x"], file["label"] = images, labels.astype(np.float32)
    Path("d.txt").write_text("d.h5")
    for key, array in job.first_weights().items():
        layers.setdefault(key[:-2], {})[int(key[-1])] = array
    first = Weights("", [LayerWeights(*each) for each in layers.items()])
    binaryproto.write_weights("first.caffemodel", first)
    write_job(job.solver_text(case), job.net_text(case, ranks))


def results(prefix="solver"):
    """The weights file has the average, and the state's last blobs are the trained weights."""
    average = saved(f"{prefix}_iter_20.caffemodel.h5")
    trained = read_state(f"{prefix}_iter_20.solverstate.h5").history[-len(average) :]
    found = {f"trained/{key}": array for key, array in zip(average, trained, strict=True)}
    return found | {f"average/{key}": array for key, array in average.items()}


def assert_as_pytorch(name, log, prefix="solver"):
    found = results(prefix) | {
        "rates": re.findall(r"Iteration \d+, lr = (\S+)", log),
        "losses": re.findall(r"Train net output #0: loss = (\S+)", log),
        "tests": scores_in(log),
    }
    expected = recorded("recipe.npz", f"{name}/")
    assert found.keys() == expected.keys()
    for key, values in expected.items():
        assert_close(np.array(found[key], float), values, what=key)


@pytest.mark.parametrize("engine", ["reference", "tuned"])
@pytest.mark.parametrize("name", job.CASES)
def test_one_process_matches_pytorch_and_resumes_exactly(name, engine, logged):
    write_case(name)
    train_here(f"--engine={engine}")
    assert_as_pytorch(name, logged.text)
    train_here(f"--engine={engine}", f"--snapshot={HALFWAY}", "--set=snapshot_prefix=again")
    assert_same_bits(results("again"), results())


@pytest.mark.parametrize("name", COSTLY)
def test_three_ranks_match_pytorch_and_resume_exactly(name, tmp_path):
    write_case(name, ranks=3)
    train = ["train", "solver.prototxt", "--sync_batch_norm"]
    jobs = {"solver": [], "again": [f"--snapshot={HALFWAY}"], "plugin": OWN}
    commands = [
        (tmp_path, prefix, [*train, *flags, f"--set=snapshot_prefix={prefix}"])
        for prefix, flags in jobs.items()
    ]
    run_jobs(commands, 3, tmp_path)
    for prefix in ("solver", "plugin"):
        assert_as_pytorch(name, log_of(tmp_path, prefix), prefix)
    assert scores_in(log_of(tmp_path, "again")) == scores_in(log_of(tmp_path, "solver"))[1:]
    assert_same_bits(results("again"), results())


@needs_compiler
@pytest.mark.parametrize("name", COSTLY)
def test_the_gpu_engine_matches_pytorch_and_resumes_exactly(name, logged):
    write_case(name)
    gpu_training.make_solver(gpu_checks.engine("float32")).solve()
    assert_as_pytorch(name, logged.text)
    unbroken, solver = results(), gpu_training.make_solver(gpu_checks.engine("float32"))
    solver.snapshots.restore(HALFWAY)
    solver.solve()
    assert_same_bits(results(), unbroken)


@needs_compiler
def test_a_plugins_rule_and_policy_work_on_the_gpu_engine(logged):
    from tests.support.plugins import recipe  # noqa: F401

    write_case("everything")
    text = Path("solver.prototxt").read_text()
    write_job(text.replace("AdamW", "OwnAdamW").replace("cosine", "own_cosine"))
    gpu_training.make_solver(gpu_checks.engine("float32")).solve()
    assert_as_pytorch("everything", logged.text)


@pytest.mark.parametrize(
    ("options", "rates"),
    [
        ({"max_iter": 3}, [4, 3, 1, 0, 0]),
        ({"max_iter": 4, "rampup_interval": 2, "min_lr": 0.5}, [0.5, 1, 4, 2.25, 0.5]),
        ({"max_iter": 2, "warmup_iter": 2}, [0, 2, 0, 0, 0]),
    ],
)
def test_the_cosine_begins_after_the_warm_up_and_stays_at_its_end(options, rates):
    schedule = Schedule(SolverParameter(lr_policy="cosine", base_lr=4, **options))
    assert list(map(schedule.rate, range(5))) == pytest.approx(rates)
