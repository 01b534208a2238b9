"""launch/gpu-check, on the stand-in for a GPU."""

import os
import re
import tarfile
from pathlib import Path

import pytest

from tests.support import fake_gpu
from tests.support.gpu_fixtures import needs_compiler, stand_in  # noqa: F401
from tests.support.gpu_suite import GROUPS
from tests.support.paths import ROOT
from tests.support.processes import PYTHON, execute

pytestmark = [needs_compiler, pytest.mark.slow]
# The check of dropout spoils its process, and that of concat never ends.
FAULTS = """
import os, time
from tests.support import gpu_checks
check_net = gpu_checks.check_net

def faulty(text, precision):
    if "Dropout" in text:
        os.abort()
    if "Concat" in text:
        time.sleep(99)
    raise ValueError(f"fault number {len(text)}")

gpu_checks.check_net = faulty
"""
# Runs the last three arguments, and reports as compute-sanitizer does.
SANITIZER = """#!/bin/bash
echo ========= COMPUTE-SANITIZER
"${@: -3}"
if [[ $2 == memcheck ]]; then
  echo ========= Invalid __global__ write of size 4 bytes
  echo "=========     at drop+0x70"
  echo ========= ERROR SUMMARY: 1 error
else
  echo "========= RACECHECK SUMMARY: 0 hazards displayed (0 errors, 0 warnings)"
fi
"""


def gpu_check(*arguments, status=0, prelude="", **settings):
    """Its output, and the results in its first table. Each process runs `prelude` first."""
    argv = [PYTHON, ROOT / "launch" / "gpu-check", "--logs=logs", "--nets", *arguments]
    environment = fake_gpu.environment(**settings)
    Path("sitecustomize.py").write_text(
        (ROOT / "tests/support/fake_gpu/site/sitecustomize.py").read_text() + prelude
    )
    environment["PYTHONPATH"] = f"{Path.cwd()}{os.pathsep}{environment['PYTHONPATH']}"
    output = execute(argv, status, env=environment)
    table = output.partition("| checks |")[0]
    return output, dict(re.findall(r"^\| (.+?) \| (.+?) \|", table, re.M)[2:])


def test_every_row_and_a_benchmark_run():
    _, rows = gpu_check("lenet", "--batch-size=2", "--small", "--check-seconds=300")
    assert rows.pop("lenet, batch 2, bfloat16") == "measured"
    assert list(rows) == list(GROUPS) and set(rows.values()) == {"ok"}


def test_it_carries_on_past_failures_and_shows_each_once():
    checks = "--checks=kernels in tf32: (dropout|concat|average|residual|many_classes) in"
    output, rows = gpu_check(checks, "--check-seconds=2", status=1, prelude=FAULTS)
    assert rows == {"kernels in tf32": "FAILED"} and "5 FAILED" in output
    assert re.search(r"dropout in tf32 .* Fatal Python error: Aborted", output)
    assert re.search(r"concat in tf32 .* Timeout", output)
    assert output.count("ValueError: fault number") == 1
    (path,) = Path("logs").iterdir()
    with tarfile.open(path) as archive:
        failures = archive.extractfile(path.name.replace(".tar.gz", "/failures.log")).read()
    assert failures.count(b"in faulty") == 5


@pytest.mark.parametrize(
    ("settings", "checks", "warning"),
    [
        ({"missing": ("cudnn",)}, "tf32: (convolution|pointwise|strided_g)", "use im2col"),
        ({"cudnn_quirk": "spoils capture"}, "tf32: LeNet", "without a CUDA graph"),
    ],
)
def test_a_slow_path_is_not_ok(settings, checks, warning):
    output, rows = gpu_check(f"--checks={checks}", **settings)
    assert set(rows.values()) == {"slow path"} and warning in output and " ok" not in output


def test_what_is_missing_is_named():
    prelude = "import sys; sys.modules['lmdb'] = None"
    arguments = "--checks=JPEG|NCCL", "--small"
    output, rows = gpu_check(*arguments, status=1, prelude=prelude, missing=("nccl",))
    assert rows == {"train from JPEG records": "skipped", "ranks over NCCL": "FAILED"}
    assert "lmdb is not installed" in output and "NCCL cannot be used" in output
    assert "needs a GPU: no GPU is visible" in gpu_check(status=1, gpus=0)[0]


def test_what_the_sanitizer_finds_fails_its_check(monkeypatch):
    tool = Path("compute-sanitizer").resolve()
    tool.write_text(SANITIZER)
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tool.parent}{os.pathsep}{os.environ['PATH']}")
    output, rows = gpu_check("--sanitize", "--checks=: dropout in float32", status=1)
    assert rows == {"memcheck": "FAILED", "racecheck": "ok"}
    assert "float32 | FAILED | Invalid __global__ write of size 4 bytes in drop" in output
