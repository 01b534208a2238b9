"""Running commands as real processes and ranks, and reading their logs."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

PYTHON = sys.executable


def launcher(ranks):
    mpirun = shutil.which("mpirun", path=f"{Path(PYTHON).parent}{os.pathsep}{os.environ['PATH']}")
    assert mpirun, "the tests need an MPI: pip install '.[mpich]'"
    return [mpirun, "-np", str(ranks)]


def command(*arguments, ranks=1):
    return [*(launcher(ranks) if ranks > 1 else []), PYTHON, "-m", "mpicaffe", *map(str, arguments)]


@contextmanager
def started(argv, **options):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(argv, text=True, **pipes, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def execute(argv, status=0, **options):
    """The output of a program, which must end with `status`, or fail if that is None."""
    with started(argv, **options) as process:
        output, _ = process.communicate(timeout=400)
    assert process.returncode != 0 if status is None else process.returncode == status, output
    return output


def run(*arguments, ranks=1, status=0, **options):
    return execute(command(*arguments, ranks=ranks), status, **options)


def failure(*arguments, ranks=1, **options):
    """The one message of a job that must fail as a user's mistake."""
    output = run(*arguments, ranks=ranks, status=1, **options)
    (message,) = [line for line in output.splitlines() if re.match(r"E\d{4} ", line)]
    assert "Traceback" not in output
    return message.partition("] ")[2]


def messages(log):
    return [line.partition("] ")[2] for line in log.splitlines()]
