"""The commands of docs/tutorial.md, as they are written."""

import json
import os
import re
import shutil
import signal
from pathlib import Path

import pytest

from tests.support.paths import ROOT
from tests.support.processes import PYTHON, execute, started

ENVIRONMENT = os.environ | {"PATH": f"{Path(PYTHON).parent}{os.pathsep}{os.environ['PATH']}"}


def run_until_ctrl_c(line):
    def as_in_a_terminal():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    options = {"env": ENVIRONMENT, "start_new_session": True, "preexec_fn": as_in_a_terminal}
    with started(["bash", "-c", f"exec {line}"], **options) as process:
        assert any("Progress: 200/" in text for text in process.stdout)
        os.killpg(process.pid, signal.SIGINT)
        return process.communicate(timeout=400)[0]


@pytest.mark.slow
def test_the_tutorial(tmp_path, monkeypatch):
    for name in ("tutorial", "fashion_mnist"):
        skipped = shutil.ignore_patterns("output")
        shutil.copytree(ROOT / "examples" / name, tmp_path / name, ignore=skipped)
    monkeypatch.chdir(tmp_path / "tutorial")
    text = (ROOT / "docs" / "tutorial.md").read_text()
    outputs = {}
    for line in "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)).splitlines():
        if "Ctrl-C" in line:
            outputs["stopped"] = run_until_ctrl_c(line)
        else:
            name = re.search(r"(?:mpicaffe|python) (\S+)", line)[1]
            outputs[name] = execute(["bash", "-c", line], env=ENVIRONMENT)

    assert "10 label(s)" in outputs["inspect"] and "ankle boot" in outputs["inspect"]
    mean = float(re.search(r"mean_value channel \[0\]: (\S+)", outputs["compute_image_mean"])[1])
    assert f"mean_value: {round(mean)} " in Path("net.prototxt").read_text()
    deviation = float(re.search(r"std_value[^:]*: (\S+)", outputs["compute_image_mean"])[1])
    assert f"std_value: {round(deviation)} " in Path("net.prototxt").read_text()
    assert "stopped early" in outputs["stopped"] and "Resuming from" in outputs["train"]
    reports = list(map(json.loads, Path("output/metrics.jsonl").read_text().splitlines()))
    assert [r["iteration"] for r in reports if r["phase"] == "train"] == list(range(0, 3000, 100))
    promised = float(re.search(r"accuracy of about (0\.\d+)", text)[1])
    assert reports[-1]["outputs"]["accuracy"] == pytest.approx(promised, abs=0.02)
    assert Path("output/training.png").stat().st_size > 10_000
    best = json.loads(Path("output/clothes_best.json").read_text())["value"]
    assert f"accuracy = {best:g}" in outputs["test"] and "ankle boot" in outputs["test"]
    assert Path("output/confusion.png").stat().st_size > 10_000
    score, name = re.search(r"\.png\t(\S+)\t\d\t(.*)", outputs["predict"]).groups()
    exported = outputs["run_onnx.py"].split()[-2:]
    assert name == exported[1] == "shirt" and float(exported[0]) == pytest.approx(
        float(score), abs=2e-4
    )
