"""The commands of examples/unet/README.md, with few images."""

import os
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.support.readmes import run_readme

SMALLER = {"make_images.py": "make_images.py --train 160 --test 11", "iter_1000": "iter_160"}


@pytest.mark.slow
def test_its_commands_lead_to_masks_with_the_logged_iou(tmp_path, monkeypatch):
    log = run_readme(tmp_path, monkeypatch, "unet", SMALLER)

    true, found = (
        np.array([Image.open(path) for path in sorted(Path("output", folder).iterdir())])
        for folder in ("test_masks", "predicted")
    )
    true, found = true[true != 255], found[true != 255]
    ious = [
        ((true == label) & (found == label)).sum() / ((true == label) | (found == label)).sum()
        for label in range(4)
    ]
    logged = float(re.findall(r"mean_iou = (\S+)", log)[-1])
    assert logged == pytest.approx(np.mean(ious), abs=1e-3)
    assert logged > 0.35  # background alone would give 0.2
    assert len(os.listdir("output/drawn")) == 11
