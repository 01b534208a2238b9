"""The commands of examples/detection/README.md, with few images and iterations."""

import os
import re
from pathlib import Path

import pytest

from tests.support.readmes import run_readme

SMALLER = {
    "--source /usr/share/datasets/fashion-mnist": "--train 160 --test 20",
    "train solver.prototxt": "train solver.prototxt --set max_iter=40 --set display=10 "
    "--set average_loss=10 --set test_interval=40 --set test_iter=2",
    "iter_4000.caffemodel.h5": "iter_40.caffemodel.h5 --threshold=0.01 --top=1",
}


@pytest.mark.slow
def test_its_commands_lead_to_drawn_boxes(tmp_path, monkeypatch):
    log = run_readme(tmp_path, monkeypatch, "detection", SMALLER, needs=["fashion_mnist"])

    losses = [float(loss) for loss in re.findall(r"iters\), loss = (\S+)", log)]
    assert losses[-1] < 0.8 * losses[0]
    assert re.search(r"detection_eval = 0", log)
    assert Path("output/training.png").stat().st_size > 10_000
    names = re.findall(r"^output/test/000\d\.jpg(?:\t\S+){6}\t(.+)", log, re.MULTILINE)
    assert len(names) == len(os.listdir("output/drawn")) == 10
    assert all(f'"{name}"' in Path("labelmap.prototxt").read_text() for name in names)
