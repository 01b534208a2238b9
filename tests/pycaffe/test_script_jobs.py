"""Scripts as batch jobs: stopping them, and resuming them from their first line."""

import json
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest

from mpicaffe.errors import UserError
from mpicaffe.pycaffe import settings, stopping
from tests.support import cases
from tests.support.jobs import STOPPED, command_here, wait_until
from tests.support.nets import write_job
from tests.support.processes import command, execute, run, started
from tests.support.random_job import RANDOM_SOLVER, random_net
from tests.support.results import assert_same_bits, saved

SOLVER = RANDOM_SOLVER + 'random_seed: 1 display: 1 snapshot_prefix: "out/s" '
START = """
import os, signal, time, caffe, numpy as np
def send(name, rank=0):
    if os.path.exists("armed") and caffe.solver_rank() == rank:
        os.remove("armed")
        os.kill(os.getpid(), signal.Signals[name])
def make(path="solver.prototxt"):
    solver = caffe.get_solver(path)
    solver.net.params["score"][0].data[...] *= 0.5
    return solver
def send_in(solver, iteration, name="SIGUSR1", rank=0):
    core = solver._core
    solver.net.after_forward(lambda _: core.iter == iteration - 1 and send(name, rank))
"""
SOLVER_STOPPED_AT_7 = "solver = make(); send_in(solver, 7)\n"
SAVE = '\nif caffe.root_solver(): solver.net.save("final")'
BY_HAND = "solver.net.clear_param_diffs(); solver.net.forward(); solver.net.backward()"
FED = (
    'layer { name: "in" type: "Input" top: "x" top: "label" '
    "input_param { shape { dim: [2, 4] } shape { dim: 2 } } }"
)
MEMORY = (
    'layer { name: "in" type: "MemoryData" top: "x" top: "label" '
    "memory_data_param { batch_size: 2 channels: 4 height: 1 width: 1 } }"
)
HEAD = cases.learned("InnerProduct", "x", "score", 3)
HEAD += cases.layer("SoftmaxWithLoss", "score label", "loss")
UNTESTED = SOLVER.replace("test_iter: 4 test_interval: 3", "")


@pytest.fixture(autouse=True)
def _job(folder, monkeypatch):
    write_job(SOLVER, random_net(4))
    Path("armed").touch()
    for name in ("argv", "path", "meta_path"):
        monkeypatch.setattr(sys, name, getattr(sys, name)[:])
    monkeypatch.setattr(stopping, "_GRACE_SECONDS", 0)


def write(script):
    Path("script.py").write_text(START + script + SAVE)


def run_here(*flags):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(settings, "_settings", settings._Settings())
        return command_here("run", "--engine=tuned", *flags, "script.py")


def snapshots(prefix="s"):
    return sorted(int(p.stem.split("_")[-1]) for p in Path("out").glob(f"{prefix}_*.solverstate"))


def unbroken(runner=run_here):
    os.remove("armed")
    runner()
    weights = saved("final")
    os.remove("final")
    shutil.rmtree("out")
    Path("armed").touch()
    return weights


def assert_resumes_exactly(script):
    write(script)
    expected = unbroken()
    assert run_here("--resume") == STOPPED and not os.path.exists("final")
    for _ in ("finishing", "finished"):
        assert run_here("--resume") == 0
        assert_same_bits(saved("final"), expected)
        os.remove("final")


LOOPS = {
    "solve": "solver.solve()",
    "counted": "for _ in range(3): solver.step(4); solver.test_nets[0].forward()",
    "past max_iter": "for _ in range(5): solver.step(4)",
    "while": "while solver.iter < 11: solver.step(1)",
    "the rest": "solver.step(12 - solver.iter)",
    "a look first": "solver.net.forward(); solver.step(12)",
    "except": "try: solver.step(12)\nexcept Exception: pass",
    "by hand": f"for _ in range(12): {BY_HAND}; {BY_HAND[32:]}; solver.apply_update()",
}


@pytest.mark.parametrize("loop", LOOPS)
def test_an_unchanged_script_resumes_to_the_same_bits(loop):
    assert_resumes_exactly(SOLVER_STOPPED_AT_7 + LOOPS[loop])


def test_a_loop_that_has_ended_before_max_iter_is_not_run_again():
    write("solver = make()\nfor _ in range(2): solver.step(3)")
    assert run_here("--resume") == run_here("--resume") == 0 and snapshots() == [5, 6]
    write("solver = make()\nfor _ in range(3): solver.step(3)")
    assert run_here("--resume") == 0 and snapshots() == [5, 6, 9]


def test_a_loop_that_waits_for_more_than_max_iter_is_refused_only_under_resume():
    write("solver = make()\nwhile solver.iter < 14: solver.step(1)")
    with pytest.raises(UserError, match="set max_iter to"):
        run_here("--resume")
    assert snapshots()[-1] == 12 and run_here() == 0


def test_a_scripts_own_restore_says_where_the_first_run_starts():
    write("solver = make(); solver.step(5)")
    run_here()
    os.rename("out", "first")
    assert_resumes_exactly(SOLVER_STOPPED_AT_7 + 'solver.solve("first/s_iter_5.solverstate")')


def test_stages_resume_each_under_its_own_prefix():
    Path("second.prototxt").write_text(SOLVER.replace("out/s", "out/t"))
    stages = """
solver = make(); solver.step(3); solver.net.save("stage")
solver = make("second.prototxt"); solver.net.copy_from("stage"); send_in(solver, 7)
solver.step(12)"""
    assert_resumes_exactly(stages)
    assert snapshots() == [3] and snapshots("t") == [5, 7, 10, 12]
    write("make(); make()")
    with pytest.raises(UserError, match="each needs its own"):
        run_here("--resume")


def test_the_snapshots_seed_and_iteration_hold_from_the_start(logged):
    write_job(SOLVER.replace("random_seed: 1", ""))
    write(
        SOLVER_STOPPED_AT_7
        + "caffe.log(f'at {solver.iter} {solver._core.context.seed}')\nsolver.solve()"
    )
    assert (run_here("--resume"), run_here("--resume")) == (STOPPED, 0)
    first, second = (line.split()[1:] for line in logged.messages if line.startswith("at "))
    assert first[0] == "0" and second == ["7", first[1]]


@pytest.mark.parametrize(
    ("source", "feed"),
    [
        (FED, 'solver.net.blobs["x"].data[...] = x'),
        (MEMORY, "solver.net.set_input_arrays(x.reshape(2, 4, 1, 1), np.zeros(2))"),
    ],
    ids=["Input", "MemoryData"],
)
def test_a_script_that_feeds_its_net_must_go_by_the_solvers_iteration(source, feed):
    write_job(UNTESTED, source + HEAD)
    loop = f"""for i in range(FIRST, 12):
    x = np.random.default_rng([1, i]).random((2, 4)); {feed}; solver.step(1)"""
    assert_resumes_exactly(SOLVER_STOPPED_AT_7 + loop.replace("FIRST", "solver.iter"))
    shutil.rmtree("out")
    Path("armed").touch()
    write(SOLVER_STOPPED_AT_7 + loop.replace("FIRST", "0"))
    assert run_here("--resume") == STOPPED
    with pytest.raises(UserError, match="first batches again; start its loop at"):
        run_here("--resume")
    assert snapshots() == [5, 7]


def test_metrics_and_pruning_serve_a_loop_of_steps():
    write(SOLVER_STOPPED_AT_7 + "for _ in range(12): solver.step(1)")
    flags = "--resume", "--snapshot_keep=2", "--metrics=m.jsonl", "--tensorboard=board"
    assert (run_here(*flags), run_here(*flags)) == (STOPPED, 0) and snapshots() == [10, 12]
    lines = list(map(json.loads, Path("m.jsonl").read_text().splitlines()))
    assert [line["iteration"] for line in lines if line["phase"] == "train"] == list(range(12))
    assert len(os.listdir("board")) == 2


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ('send("SIGTERM"); time.sleep(300)', []),
        ('solver = make(); solver.step(2); send("SIGUSR1"); time.sleep(300)', [2]),
        ('solver = make(); solver.step(2); send("SIGINT"); solver.step(1)', [2]),
        (SOLVER_STOPPED_AT_7 + "try: solver.solve()\nexcept: pass\nsolver.step(1)", [5, 7]),
        (
            "other = make('other.prototxt'); other.step(1)\n"
            + SOLVER_STOPPED_AT_7
            + "solver.solve()",
            [1, 5, 7],
        ),
    ],
    ids=["no solver", "asleep", "Ctrl-C", "bare except", "two solvers"],
)
def test_a_signal_anywhere_stops_the_script_and_saves_its_work(script, expected):
    shutil.copy("solver.prototxt", "other.prototxt")
    write(script)
    assert run_here() == STOPPED and snapshots() == expected and not os.path.exists("final")


def test_the_time_limit_stops_a_script_in_a_call_and_in_its_own_code():
    write("solver = make(); solver.step(1); time.sleep(300)")
    assert run_here("--time_limit=0") == STOPPED and snapshots() == [1]
    write("solver = make(); solver.step(9)")
    assert run_here("--time_limit=0", "--resume") == STOPPED and snapshots() == [1, 3]


def test_a_script_keeps_its_own_handlers_and_may_catch_ctrl_c():
    write("""
heard = []
signal.signal(signal.SIGTERM, lambda *_: heard.append(1))
solver = make(); send_in(solver, 2, "SIGINT")
try: solver.step(9)
except KeyboardInterrupt: assert solver.iter == 2
os.kill(os.getpid(), signal.SIGTERM)
solver.step(2); assert heard""")
    assert run_here() == 0 and snapshots() == [2] and os.path.exists("final")
    Path("armed").touch()
    write('send("SIGINT")')
    with pytest.raises(KeyboardInterrupt):
        run_here()


@pytest.mark.slow
def test_two_ranks_stop_together_and_resume():
    write("solver = make(); send_in(solver, 7, rank=1)\n" + LOOPS["counted"])
    words = "run", "--resume", "script.py"
    run(*words, ranks=2, status=STOPPED)
    assert snapshots() == [5, 7] and not os.path.exists("final")
    assert "Resuming from out/s_iter_7." in run(*words, ranks=2) and snapshots()[-1] == 12


@pytest.mark.slow
@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.parametrize("steps", [0, 2])
def test_a_rank_that_is_signalled_in_its_own_code_stops_all(rank, steps):
    pause = 8 if rank and steps else 300  # only rank 0 can save without the others
    write(f"""solver = make(); solver.step({steps}); send("SIGTERM", {rank})
if caffe.solver_rank() == {rank}: time.sleep({pause})
solver.step(9)""")
    run("run", "script.py", ranks=2, status=STOPPED)
    assert snapshots() == ([steps + rank] if steps else [])


@pytest.mark.slow
def test_a_rank_that_has_ended_outlasts_a_signal_until_rank_0_has_saved():
    write("""solver = make(); solver.step(2)
if not caffe.root_solver(): open("pid", "w").write(str(os.getpid()))
else: time.sleep(3); os.kill(int(open("pid").read()), 15); send("SIGTERM"); time.sleep(300)""")
    run("run", "--resume", "script.py", ranks=2, status=STOPPED)
    assert snapshots() == [2]


@pytest.mark.slow
def test_only_a_solvers_own_work_can_stall():
    hold = "__import__('ctypes').PyDLL(None).sleep(15)"
    write(f"solver = make(); solver.step(6)\nif caffe.root_solver(): {hold}\nsolver.step(1)")
    run("run", "--stall_timeout=2", "--engine=reference", "script.py", ranks=2)
    write("solver = make(); solver.net.after_forward(lambda _: time.sleep(300)); solver.step(1)")
    assert "No progress for 1 s" in run("run", "--stall_timeout=1", "script.py", status=1)


@pytest.mark.slow
def test_a_training_script_holds_the_lock_and_a_second_term_kills_it():
    write("""solver = make()
solver.net.after_forward(lambda _: (open("waiting", "w"), time.sleep(300))); solver.step(1)""")
    with started(command("run", "script.py")) as job:
        wait_until(Path("waiting").exists)
        job.terminate()
        assert "another job is writing" in run("train", "solver.prototxt", status=1)
        write("solver = make()")
        execute(command("run", "script.py"))  # it only looks
        job.terminate()
        assert job.wait(60) == -signal.SIGTERM
