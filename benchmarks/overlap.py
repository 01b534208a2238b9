"""How much of the gradient exchange the buckets hide behind backward, over a slow link.

Two ranks run in two network namespaces. Their link has jumbo frames, and is slowed until the
exchange takes about half as long as backward. Needs root, iproute2 and MPICH.

Times come from `--trace`, in units of the same run's forward pass, which cancels most of a shared
machine's changes in speed.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from link_model import Link, Profile
from namespaces import OVER_TCP, limit_link, linked_namespaces, one_rank_in_each
from runs import steps_for
from workload import Workload, prepare

_LATENCY = 50e-6  # seconds, for the model: usual for TCP


@dataclass(frozen=True)
class Timing:
    """Median seconds in one iteration, on the rank that waited less."""

    forward: float
    backward: float
    waiting: float
    step: float


def train(names: list[str], workload: Workload, steps: int, *, overlap: bool) -> tuple[Timing, int]:
    """Returns the gradient's size in bytes too."""
    solver = workload.solver(steps, f"layer_wise_reduce: {overlap}")
    program = [sys.executable, "-m", "mpicaffe", "train", str(solver), "--trace=trace.json"]
    launcher = [Path(sys.executable).with_name("mpirun"), "-bind-to", "core"]
    job = subprocess.run(
        [*launcher, *one_rank_in_each(names, program)],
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
        iterations.append((totals["forward"], totals["backward"], totals["wait"], end - start))
    return Timing(*(statistics.median(column) / 1e6 for column in zip(*iterations, strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nets", nargs="*", default=["resnet20", "squeezenet", "resnet50"])
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    columns = "net | link, Mbit/s | exchange over backward | model | share hidden | model"
    print(f"| {columns} |\n{'|---' * 6}|")
    for name in options.nets:
        with tempfile.TemporaryDirectory() as folder, linked_namespaces() as names:
            workload = prepare(name, Path(folder))
            steps = max(3, steps_for(workload))
            fast, size = train(names, workload, steps, overlap=False)
            rate = 8 * size / (fast.backward / 2)
            limit_link(names, rate)
            profile = Profile.read(workload, workload.folder / "trace.json")
            # Before the link is slowed, the exchange is all processor time.
            link = Link(rate, _LATENCY, fast.waiting / size)
            whole, left = (profile.waiting(link, 2, overlap=on) for on in (False, True))
            exchange, hidden = [], []
            for _ in range(options.rounds):
                after, during = (
                    train(names, workload, steps, overlap=on)[0] for on in (False, True)
                )
                saved = after.step / after.forward - during.step / during.forward
                exchange.append(after.waiting / after.backward)
                hidden.append(saved / (after.waiting / after.forward))
        print(
            f"| {name} | {rate / 1e6:.0f} | {statistics.median(exchange):.2f} "
            f"| {whole / profile.backward:.2f} | {statistics.median(hidden):.0%} "
            f"| {1 - left / whole:.0%} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
