"""How much code a job still makes after its first steps, when each image has a new size.

It counts the kernels that numba compiles or loads from its cache, from numba's own reports.
"""

import argparse
import re
import tempfile
from pathlib import Path

from harness.contest import print_header, print_row
from harness.runs import run_pinned, train_command
from harness.workload import prepare

_REPORTS = ["env", "PYTHONUNBUFFERED=1", "NUMBA_DEBUG_CACHE=1"]
_KERNEL = re.compile(r"\[cache\] data (?:loaded|saved)")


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
    print_header("net", f"kernels in the first {options.first} steps", "in later steps")
    print_row(options.net, *(len(_KERNEL.findall(part)) for part in (early, late)))


if __name__ == "__main__":
    main()
