"""Progress, metrics, TensorBoard events and plots."""

import json
import os
import pty
import re
import signal
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from mpicaffe.errors import UserError
from mpicaffe.solvers.observer import Observer
from mpicaffe.tools.monitor import monitor
from mpicaffe.tools.plot import collect_panels
from mpicaffe.tools.progress import format_duration
from mpicaffe.tools.runs import read_runs
from tests.support import cases
from tests.support.caffe_runs import caffe_log, solver_text
from tests.support.nets import make_solver, write_job
from tests.support.processes import command, messages, run, started
from tests.support.tool_cases import call

pytestmark = pytest.mark.usefixtures("folder")
NET = cases.training_net(4)
SOLVER = solver_text("sgd") + cases.TESTING + "snapshot: 5 "


def train(snapshot=None, net=NET, solver=SOLVER, **files):
    solver = make_solver(solver, net)
    if snapshot:
        solver.snapshots.restore(snapshot)
    monitor(solver, **files)
    solver.solve()


def reports(path):
    """Without what depends on the clock."""
    lines = [json.loads(line) for line in Path(path).read_text().splitlines()]
    return [line | {"time": None, "images_per_second": None} for line in lines]


def curves(folder):
    events = EventAccumulator(folder, size_guidance={"tensors": 0})
    events.Reload()
    return {
        tag: [(event.step, event.tensor_proto.float_val[0]) for event in events.Tensors(tag)]
        for tag in events.Tags()["tensors"]
        if "per_second" not in tag
    }


def test_progress_lines_give_the_epoch_the_speed_and_the_time_left(logged, monkeypatch):
    clock = [0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])

    class Slow(Observer):
        def on_start(self):
            clock[0] += 2 if solver.iter else 1000

    solver = make_solver(solver_text("clipped"), NET)  # iter_size 2
    monitor(solver)
    solver.observers.append(Slow())
    solver.solve()
    assert "Progress: 5/10 (50%), epoch 0.80, 4.0 images/s, 0:00:10 left" in logged.messages
    assert format_duration(90061) == "25:01:01"


def test_a_terminal_gets_a_bar_below_whole_log_lines():
    write_job(SOLVER, NET)
    reader, terminal = pty.openpty()
    actions = [(os.POSIX_SPAWN_DUP2, terminal, 2)]
    argv = command("train", "solver.prototxt")
    process = os.posix_spawn(argv[0], argv, os.environ | {"TERM": "xterm"}, file_actions=actions)
    os.close(terminal)
    output = b""
    with open(reader, "rb", buffering=0) as file, pytest.raises(OSError):  # once it is closed
        while chunk := file.read(4096):
            output += chunk
    assert os.waitpid(process, 0)[1] == 0
    text = output.decode()
    assert re.search(r"\[#{12}\.{12}\] 5/10 \(50%\), epoch 0.40, \S+ images/s, \S+ left", text)
    screen = [line.rpartition("\r")[2] for line in text.split("\r\n")]
    assert screen[-1] == "" and not any("images/s" in line for line in screen)
    assert sum(bool(re.match(r"I\d{4} .*\] Iteration \d+, lr = ", line)) for line in screen) == 10


def test_metrics_and_events_hold_what_the_log_says(logged):
    train(metrics="out/metrics.jsonl", tensorboard="out/board")
    Path("log").write_text("\n".join(logged.messages))
    from_log, from_metrics = (collect_panels(read_runs([f])) for f in ("log", "out/metrics.jsonl"))
    assert list(from_metrics) == list(from_log) == ["loss", "accuracy", "learning rate"]
    board = curves("out/board")
    for title, phase, name, tag, steps in [
        ("loss", "train", "", "train/loss", range(10)),
        ("loss", "test", "", "test/loss", (0, 5, 10)),
        ("accuracy", "test", "accuracy", "test/outputs/accuracy", (0, 5, 10)),
        ("learning rate", "train", "", "train/lr", range(10)),
    ]:
        points = dict(from_metrics[title][(0, phase), name])
        assert list(points) == list(steps)
        assert dict(from_log[title][(0, phase), name][: len(steps)]) == pytest.approx(points, 1e-5)
        assert dict(board[tag]) == pytest.approx(points)
    assert reports("out/metrics.jsonl")[-1]["epoch"] == 10 * 4 / cases.RECORD_COUNT


def test_a_resume_after_a_kill_gives_the_files_of_an_unbroken_run():
    files = {"metrics": "metrics", "tensorboard": "board"}
    train(**files)
    unbroken = reports("metrics"), curves("board")
    for path in (Path("metrics"), *Path("board").iterdir()):  # killed in the middle of a write
        path.write_bytes(path.read_bytes()[:-9])
    train("solver_iter_5.solverstate.h5", **files)
    assert (reports("metrics"), curves("board")) == unbroken
    train("solver_iter_10.solverstate.h5", **files)
    assert (reports("metrics"), curves("board")) == unbroken


@pytest.mark.slow
def test_ranks_write_once_and_go_on_after_a_real_kill():
    words = ["train", "solver.prototxt", "--metrics=metrics", "--tensorboard=board"]
    endless = SOLVER.replace("max_iter: 10", "max_iter: 1000000").replace(
        "snapshot: 5", "snapshot: 7"
    )
    write_job(endless, NET)
    with started(command(*words, ranks=2)) as job:
        line = next(line for line in job.stdout if "Progress: 12/" in line)
        os.kill(int(line.split()[2]), signal.SIGKILL)
        job.communicate(timeout=200)
    write_job(SOLVER.replace("max_iter: 10", "max_iter: 15"))
    log = run(*words, "--snapshot=solver_iter_7.solverstate.h5", ranks=2)
    assert any(line.startswith("Progress: 10/15 (66%), epoch 1.60, ") for line in messages(log))
    steps = [line["iteration"] for line in reports("metrics") if line["phase"] == "train"]
    assert steps == [step for step, _ in curves("board")["train/loss"]] == list(range(15))


def test_a_fresh_start_keeps_the_earlier_metrics_and_other_files_are_refused(logged):
    train(metrics="metrics")
    first = Path("metrics").read_bytes()
    train(metrics="metrics")
    assert Path("metrics.1").read_bytes() == first and reports("metrics") == reports("metrics.1")
    assert "has been moved to metrics.1" in logged.text
    with pytest.raises(UserError, match=r"net.prototxt:1: is not a line of metrics"):
        train(metrics="net.prototxt")
    assert Path("net.prototxt").read_text() == NET
    with pytest.raises(UserError, match="metrics/board: cannot be written: Not a directory"):
        train(tensorboard="metrics/board")


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_training_outlives_a_full_disk_under_its_metrics(logged):
    os.symlink("/dev/full", "metrics")
    train(metrics="metrics")
    assert logged.text.count("metrics: cannot be written: No space left") == 1
    assert "Optimization Done." in logged.messages


def test_logs_of_caffe_and_its_forks_are_read():
    lines = caffe_log("sgd")
    Path("caffe").write_text("".join(f"I0101 10:00:00.0 1 solver.cpp:1] {x}\n" for x in lines))
    losses = [float(x.split()[-1]) for x in lines if re.match(r"Iteration \d+, loss", x)]
    points = collect_panels(read_runs(["caffe"]))["loss"][(0, "train"), ""]
    assert points == list(enumerate(losses)) and len(points) == 11
    Path("fork").write_text(
        "[1,0]<stderr>:I0101 s.cpp:1] [0] Iteration 0 (5 iter/s, 2s/9 iter), 1.2/90ep, loss = 7\r\n"
        "I0101 s.cpp:1] Iteration 0, lr = 1e-05, m = 0.9\r\n"
        "I0101 s.cpp:1] Iteration 9, Testing net (#1)\r\n"
        "I0101 s.cpp:1]     Test net output #0: loss1/loss = 4 (* 0.25 = 1 loss)\r\n"
        "I0101 s.cpp:1]     Test net output #1: loss2/top-1 = 0.5\r\n"
        "I0101 s.cpp:1]     Test net output #2: loss2/loss = 2 (* 1 = 2 loss)\r\n",
        encoding="utf-16",
        newline="",
    )
    assert collect_panels(read_runs(["fork"])) == {
        "loss": {((0, "train"), ""): [(0, 7)], ((0, "test #1"), ""): [(9, 3)]},
        "accuracy": {((0, "test #1"), "loss2/top-1"): [(9, 0.5)]},
        "learning rate": {((0, "train"), ""): [(0, 1e-5)]},
    }


def test_a_resumed_log_continues_its_run_and_a_fresh_one_is_another():
    for name, steps in {"a": (0, 1, 2, 3), "b": (2, 3, 4, 0), "c": (0, 1)}.items():
        Path(name).write_text("".join(f"Iteration {i}, loss = {ord(name)}\n" for i in steps))
    runs = {run.name: [each["loss"] for each in run.reports] for run in read_runs("abc")}
    assert runs == {"a": [97, 97, 98, 98, 98], "b": [98], "c": [99, 99]}


def test_names_stay_text_in_metrics_and_plots(logged):
    name = "_acc $\\\\frac{$ <b>&é"
    train(net=NET.replace('"accuracy"', f'"{name}"'), metrics="metrics", tensorboard="board")
    name = name.replace("\\\\", "\\")
    assert f"test/outputs/{name}" in curves("board")
    call("plot", "metrics", "--output=plot.svg")
    texts = {text.strip() for text in ElementTree.parse("plot.svg").getroot().itertext()}
    assert {"loss", "accuracy", "learning rate", f"test {name}"} <= texts
    Path("metrics").write_text(Path("metrics").read_text()[:-9])
    call("plot", "metrics")
    assert "metrics:13: is damaged, and is left out" in logged.messages
    call("plot", "metrics", "metrics")
    assert Path("training.png").read_bytes().startswith(b"\x89PNG")
    assert "Replaced training.png" in logged.messages


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "plot needs a training log"),
        (["train_lmdb/data.mdb"], "data.mdb: is no training log or metrics file"),
        (["log", "--output=log"], "log: the name must end in .png, .svg or .pdf"),
    ],
)
def test_mistakes_with_plot(words, message):
    Path("log").write_text("Iteration 0, loss = nan")
    with pytest.raises(UserError, match=message):
        call("plot", *words)
