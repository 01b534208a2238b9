"""Jobs drawn at random give one process's result on two and three ranks, and over a resume."""

import random

import numpy as np
import pytest

from tests.support.marks import slow
from tests.support.rank_jobs import Job, final_weights, log_of, run_jobs, scores_in
from tests.support.results import assert_close, assert_same_bits

SOURCES = ["HDF5Data", "Sequential", "Seeded", "Shuffled", "Lazy", "OwnGenerator", "Declared"]
INGREDIENTS = {
    "source": [*SOURCES, "HDF5Data", "HDF5Data", "Iterating", "Sharded"],
    "inner": ["", "Through", "Noise", "Annealed", "Centred", "LSTM"],
    "ignores": [False, True],
    "test_source": [*SOURCES, "HDF5Data", "Iterating", "Sharded"],
    "metric": ["", "Metric", "LateMetric", "Stateless"],
    "test_iter": [5, 2, 3],
    "driver": ["train", "train", "solve", "step"],
}


def has_an_equal(job):
    """Whether some job of one process is this one: see the table in docs/ranks.md."""
    if job.source == "Sharded":  # its ranks count labels together, and have their own sequences
        return job.inner == "Annealed" or not (job.ignores or job.inner == "LSTM")
    return not (job.source == "HDF5Data" and job.ignores and job.inner in ("Noise", "Centred"))


def draw_jobs(seed):
    """Until every ingredient has been in one."""
    draw, jobs = random.Random(seed), []
    missing = {(name, value) for name, values in INGREDIENTS.items() for value in values}
    while missing:
        chosen = {name: draw.choice(values) for name, values in INGREDIENTS.items()}
        if has_an_equal(Job(**chosen)) and missing & chosen.items():
            jobs.append(Job(**chosen))
            missing -= chosen.items()
    return jobs


@pytest.mark.parametrize("seed", [0, *slow(1, 2)])
def test_any_rank_count_and_a_resumed_run_give_one_result(seed, tmp_path):
    jobs = dict(enumerate(draw_jobs(seed) if seed else draw_jobs(seed)[:2]))
    for ranks in 1, 2, 3:
        commands = []
        for number, job in jobs.items():
            folder = tmp_path / f"{number} on {ranks}"
            job.write(folder, ranks)
            commands.append((folder, "whole", job.arguments()))
            again = tmp_path / f"{number} on {ranks} again"
            job.write(again, ranks)
            commands.append((again, "resumed", job.arguments(resume=folder)))
            if ranks > 1 and job.source != "Sharded":
                moved = tmp_path / f"{number} moved to {ranks}"
                job.write(moved, ranks)
                earlier = tmp_path / f"{number} on {ranks - 1}"
                commands.append((moved, "resumed", job.arguments(resume=earlier)))
        run_jobs(commands, ranks, tmp_path)

    for number, job in jobs.items():
        alone = tmp_path / f"{number} on 1"
        weights, scores = final_weights(alone), scores_in(log_of(alone, "whole"))
        for folder in sorted(tmp_path.glob(f"{number} *")):
            is_whole = (folder / "whole.0.log").exists()
            log = log_of(folder, "whole" if is_whole else "resumed")
            what = f"{job} in {folder.name}"
            for key, array in final_weights(folder).items():
                assert_close(array, weights[key], 1e-4, what)
            found = scores_in(log)
            assert len(found) == len(scores) if is_whole else 0 < len(found) < len(scores), what
            np.testing.assert_allclose(found, scores[-len(found) :], 1e-4, 1e-5, err_msg=what)
            if folder.name.endswith("again"):
                whole = tmp_path / folder.name.removesuffix(" again")
                assert_same_bits(final_weights(folder), final_weights(whole))
            if not is_whole:
                assert ("not exact" in log) == ("Iterating" in (job.source, job.test_source)), what
