"""Train published projects from their own checkouts, on generated data, as a user would.

    python benchmarks/projects CHECKOUTS WORK [RECIPE ...]

Each file in recipes/ names a project's folder under CHECKOUTS, and lists steps for bash. They run
in a copy of that folder under WORK, where their logs go too. A step sees $RANKS, $ITERATIONS,
$FULL_SIZE and $HERE, this folder. Its `python`, `mpicaffe` and `mpirun` are beside this Python.
A recipe's `setting` runs before each of its steps. Options that only make an iteration cheaper
are written `$(small OPTIONS)`, and --full-size leaves them out. It alone gives `$(full OPTIONS)`.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
import tomllib
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent


class Outcome(NamedTuple):
    passed: list[str]  # steps
    failure: str = ""


def run_step(script: str, folder: Path, log: Path, options: argparse.Namespace) -> bool:
    environment = os.environ | {
        "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]),
        "HERE": str(HERE),
        "RANKS": str(options.ranks),
        "ITERATIONS": str(options.iterations),
        "FULL_SIZE": "1" * options.full_size,
        "MPLBACKEND": "agg",  # demos would wait for their windows to be closed
    }
    given, left_out = ("full", "small") if options.full_size else ("small", "full")
    functions = f'{given}() {{ echo "$@"; }}; {left_out}() {{ :; }}\n'
    with log.open("w") as output:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        command = ["bash", "-euxo", "pipefail", "-c", functions + script]
        return subprocess.run(command, cwd=folder, env=environment, **streams).returncode == 0


def run_recipe(name: str, options: argparse.Namespace) -> Outcome:
    recipe = tomllib.loads((HERE / "recipes" / f"{name}.toml").read_text())
    checkout, copy = options.checkouts / recipe["folder"], options.work / name
    if not checkout.is_dir():
        return Outcome([], f"check out {recipe['repository']} at {recipe['commit']} as {checkout}")
    if copy.exists() and not options.steps:
        return Outcome([], f"{copy} exists; remove it, or give --steps to go on in it")
    if unknown := set(options.steps) - recipe["steps"].keys():
        return Outcome([], f"it has no step {min(unknown)}, only {', '.join(recipe['steps'])}")
    if not copy.exists():
        shutil.copytree(checkout, copy, symlinks=True, ignore=shutil.ignore_patterns(".git"))
    steps = options.steps or list(recipe["steps"])
    if options.no_tests:
        steps = steps[: steps.index("train") + 1]
    for done, step in enumerate(steps):
        log, start = options.work / f"{name}.{step}.log", time.monotonic()
        passed = run_step(recipe.get("setting", "") + recipe["steps"][step], copy, log, options)
        outcome = "ok" if passed else "FAILED"
        print(f"{name:16} {step:8} {time.monotonic() - start:5.0f} s  {outcome}", flush=True)
        if not passed:
            return Outcome(steps[:done], f"see {log}")
    return Outcome(steps)


def summarize(outcomes: dict[str, Outcome], options: argparse.Namespace) -> None:
    print(f"\n{'project':16} {'steps passed':28} outcome")
    for name, (passed, failure) in outcomes.items():
        print(f"{name:16} {' '.join(passed):28} {f'FAILED: {failure}' if failure else 'ok'}")
    count = sum(not outcome.failure for outcome in outcomes.values())
    settings = f"--iterations {options.iterations} --ranks {options.ranks}"
    print(f"{count} of {len(outcomes)} passed, with {settings}{' --full-size' * options.full_size}")


def main() -> None:
    known = sorted(path.stem for path in (HERE / "recipes").glob("*.toml"))
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("checkouts", type=Path, help="the projects' folders; they are only read")
    parser.add_argument("work", type=Path, help="for the copies and the logs")
    parser.add_argument("recipes", nargs="*", default=known, help=", ".join(known))
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--iterations", type=int, default=20)
    parser.add_argument("--full-size", action="store_true", help="their own batches and scales")
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--steps", nargs="+", default=[], help="only these, in an earlier copy too")
    which.add_argument("--no-tests", action="store_true", help="leave out the steps after `train`")
    options = parser.parse_args()
    if unknown := set(options.recipes) - set(known):
        parser.error(f"there is no recipe {min(unknown)}, only {', '.join(known)}")
    outcomes = {name: run_recipe(name, options) for name in options.recipes}
    summarize(outcomes, options)
    sys.exit(any(outcome.failure for outcome in outcomes.values()))


if __name__ == "__main__":
    main()
