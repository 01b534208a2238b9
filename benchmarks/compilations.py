"""How much code a job still makes after its first steps, when each image has a new size.

It counts the kernels that numba compiles or loads from its cache, and the primitives that oneDNN
generates, from those libraries' own reports.
"""

import argparse
import re
import tempfile
from pathlib import Path

from harness.contest import print_header, print_row
from harness.runs import run_pinned, train_command
from harness.workload import prepare

_REPORTS = ["env", "PYTHONUNBUFFERED=1", "NUMBA_DEBUG_CACHE=1", "ONEDNN_VERBOSE=2"]
_EVENTS = {"kernels": r"\[cache\] data (?:loaded|saved)", "oneDNN primitives": "create:cache_miss"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("net", nargs="?", default="many_sizes")
    parser.add_argument("--first", type=int, default=5, help="steps that count as the first")
    parser.add_argument("--steps", type=int, default=300)
    options = parser.parse_args()
    if not 0 < options.first < options.steps:
        parser.error("--first must lie between 0 and --steps")
    with tempfile.TemporaryDirectory() as folder:
        solver = prepare(options.net, Path(folder)).solver(1, last=options.steps)
        log, _ = run_pinned([*_REPORTS, *train_command(solver, 1)], Path(folder), 1, 1)
    early, late = log.split(f"Iteration {options.first - 1} (")
    print_header("made", f"in the first {options.first} steps", f"up to step {options.steps}")
    for name, event in _EVENTS.items():
        print_row(name, *(len(re.findall(event, part)) for part in (early, late)))


if __name__ == "__main__":
    main()
