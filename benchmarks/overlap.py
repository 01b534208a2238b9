"""How much of the gradient exchange the buckets hide behind backward, over a slow link.

Two ranks run in two network namespaces. Their link has jumbo frames, and is slowed until the
exchange takes about half as long as backward. Needs root, iproute2 and MPICH.

Two live jobs, with and without `layer_wise_reduce`, take turns, and the difference between their
steps is what the buckets save. The exchange time, which the link sets, comes from `--trace`.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from harness.link_model import Link, Profile
from harness.namespaces import OVER_TCP, limit_link, linked_namespaces, one_rank_in_each
from harness.runs import steps_for
from harness.turns import Job, clean_up_when_terminated, frozen
from harness.workload import Workload, prepare

_LATENCY = 50e-6  # seconds, for the model: usual for TCP
_TURNS_FOR_RATE = 7


@dataclass(frozen=True)
class Timing:
    """Median seconds in one iteration, on the rank that waited less."""

    backward: float
    waiting: float
    step: float


def _command(names: list[str], solver: Path, *flags: str) -> list[str]:
    program = [sys.executable, "-m", "mpicaffe", "train", str(solver), *flags]
    launcher = [str(Path(sys.executable).with_name("mpirun")), "-bind-to", "core"]
    return [*launcher, *one_rank_in_each(names, program)]


def _live_job(
    names: list[str], workload: Workload, steps: int, *, overlap: bool
) -> AbstractContextManager[Job]:
    solver = workload.solver(steps, f"layer_wise_reduce: {overlap}", last=10**9)
    return frozen(_command(names, solver), workload, steps, os.sched_getaffinity(0), OVER_TCP)


def _trace(names: list[str], workload: Workload, steps: int) -> tuple[Timing, int]:
    """Of a run without overlap. Returns the gradient's size in bytes too."""
    job = subprocess.run(
        _command(names, workload.solver(steps, "layer_wise_reduce: false"), "--trace=trace.json"),
        cwd=workload.folder,
        env=os.environ | OVER_TCP,
        capture_output=True,
        text=True,
        timeout=600,
    )
    if job.returncode:
        sys.exit(job.stderr[-3000:])
    events = json.loads((workload.folder / "trace.json").read_text())["traceEvents"]
    ranks = [[e for e in events if e["ph"] == "X" and e["pid"] == rank] for rank in range(2)]
    sent = sum(int(e["name"].split()[0]) for e in ranks[0] if e["cat"] == "exchange")
    return min(map(_timing, ranks), key=lambda timing: timing.waiting), 4 * sent // (2 * steps + 1)


def _timing(events: list[dict]) -> Timing:
    starts = [e["ts"] for e in events if (e["cat"], e["name"]) == ("forward", "data")]
    iterations = []
    for start, end in pairwise(starts[2:]):
        totals: dict[str, float] = defaultdict(float)
        for event in events:
            if start <= event["ts"] < end:
                totals[event["cat"]] += event["dur"]
        iterations.append((totals["backward"], totals["wait"], end - start))
    return Timing(*(statistics.median(column) / 1e6 for column in zip(*iterations, strict=True)))


def _median_and_bounds(values: list[float]) -> str:
    """The bounds hold the true median nineteen times in twenty."""
    ordered, outside = sorted(values), max(0, round(len(values) / 2 - math.sqrt(len(values))) - 1)
    return f"{statistics.median(values):.0%} ({ordered[outside]:.0%} to {ordered[~outside]:.0%})"


def measure(names: list[str], workload: Workload, turns: int) -> str:
    steps = steps_for(workload) // 2
    fast, size = _trace(names, workload, max(3, 2 * steps))
    profile = Profile.read(workload, workload.folder / "trace.json")
    with (
        _live_job(names, workload, steps, overlap=False) as after,
        _live_job(names, workload, steps, overlap=True) as during,
    ):
        step = statistics.median(1 / after.take_turn() for _ in range(_TURNS_FOR_RATE))
        rate = 8 * size / (step * fast.backward / fast.step / 2)
        limit_link(names, rate)
        exchange = _trace(names, workload, max(3, 2 * steps))[0].waiting
        pairs = [(1 / after.take_turn(), 1 / during.take_turn()) for _ in range(turns)]
    computing = statistics.median(plain for plain, _ in pairs) - exchange
    backward = computing * fast.backward / (fast.step - fast.waiting)
    # The cores' speed has changed since the profile was taken, so the model's link follows it.
    # Before the link is slowed, the exchange is all processor time.
    link = Link(rate * backward / profile.backward, _LATENCY, fast.waiting / size)
    whole, left = (profile.waiting(link, 2, overlap=on) for on in (False, True))
    hidden = _median_and_bounds([(plain - overlapped) / exchange for plain, overlapped in pairs])
    return (
        f"{rate / 1e6:.0f} | {exchange / backward:.2f} | {whole / profile.backward:.2f} "
        f"| {hidden} | {1 - left / whole:.0%}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nets", nargs="*", default=["resnet20", "squeezenet", "resnet50"])
    parser.add_argument("--turns", "--rounds", type=int, default=50)
    options = parser.parse_args()
    clean_up_when_terminated()
    columns = "net | link, Mbit/s | exchange over backward | model | share hidden | model"
    print(f"| {columns} |\n{'|---' * 6}|")
    for name in options.nets:
        with tempfile.TemporaryDirectory() as folder, linked_namespaces() as names:
            figures = measure(names, prepare(name, Path(folder)), options.turns)
        print(f"| {name} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
