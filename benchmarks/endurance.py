"""A long job on a large database: does memory stay flat, and how long does a start take?

LeNet trains with tests and pruned snapshots, and is then resumed deep in the database. Memory is
what the largest rank holds itself, without the database's pages, which the system can drop.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import lmdb
import numpy as np
from harness.workload import NETS

from mpicaffe.formats import schema

_SAMPLES = 10
_RECORDS_PER_COMMIT = 50_000


@dataclass
class Run:
    start_up: float = 0.0  # seconds until the first iteration is over
    megabytes: dict[int, float] = field(default_factory=dict)  # by iteration


def write_database(path: Path, records: int) -> None:
    random = np.random.default_rng(0)
    datums = [
        schema.Datum(channels=1, height=28, width=28, data=random.bytes(784), label=index % 10)
        for index in range(997)
    ]
    values = [datum.SerializeToString() for datum in datums]
    with lmdb.open(str(path), map_size=2048 * records + 2**24, lib_version=0) as environment:
        for first in range(0, records, _RECORDS_PER_COMMIT):
            with environment.begin(write=True) as transaction:
                for index in range(first, min(first + _RECORDS_PER_COMMIT, records)):
                    transaction.put(b"%08d" % index, values[index % len(values)], append=True)


def train(folder: Path, ranks: int, iterations: int, interval: int) -> Run:
    (folder / "solver.prototxt").write_text(
        f'net: "{NETS / "lenet.prototxt"}" solver_mode: CPU lr_policy: "fixed" base_lr: 0.001\n'
        f"momentum: 0.9 random_seed: 1 max_iter: {iterations} display: {interval}\n"
        f"snapshot: {max(1, interval // 4)} test_interval: {interval} test_iter: 10\n"
    )
    launcher = [str(Path(sys.executable).with_name("mpirun")), "-np", str(ranks)]
    program = [sys.executable, "-m", "mpicaffe", "train", "solver.prototxt"]
    argv = [*(launcher if ranks > 1 else []), *program, "--resume", "--snapshot_keep=2"]
    run, lines, began = Run(), [], time.monotonic()
    with subprocess.Popen(argv, cwd=folder, stderr=subprocess.PIPE, text=True) as job:
        processes = [job.pid]
        for line in job.stderr:
            lines.append(line)
            processes = re.findall(r"is process (\d+)", line) or processes
            if match := re.search(r"Iteration (\d+), lr = ", line):
                run.start_up = run.start_up or time.monotonic() - began
                run.megabytes[int(match[1])] = max(map(_megabytes, processes))
    if job.returncode:
        sys.exit("".join(lines[-30:]))
    return run


def _megabytes(process: int | str) -> float:
    try:
        status = Path(f"/proc/{process}/status").read_text()
    except OSError:  # it has just ended
        return 0.0
    return sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s*(\d+)", status))) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--iterations", type=int, default=20_000)
    parser.add_argument("--ranks", type=int, default=2)
    options = parser.parse_args()
    interval = max(1, options.iterations // _SAMPLES)
    iterations = interval * _SAMPLES
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_database(folder / "1x28x28_lmdb", options.records)
        train(folder, options.ranks, 1, interval)  # compiles the kernels
        for path in folder.glob("solver_iter_*"):
            path.unlink()
        first = train(folder, options.ranks, iterations, interval)
        resumed = train(folder, options.ranks, iterations + 1, interval)
    print("| iteration | MB |\n|---|---|")
    for iteration, megabytes in first.megabytes.items():
        print(f"| {iteration} | {megabytes:.0f} |")
    record = iterations * 64 * options.ranks % options.records
    print(
        f"\nStart-up: {first.start_up:.1f} s; resuming at record {record}: {resumed.start_up:.1f} s"
    )


if __name__ == "__main__":
    main()
