"""The commands of the example's README, with random weights in place of the download."""

import re
import runpy
import shutil

import numpy as np
import onnx
import pytest

from tests.support.paths import EXAMPLES
from tests.support.processes import PYTHON, execute

EXAMPLE = EXAMPLES / "pretrained"


def random_weights():
    """Named as timm's ResNet-18 names them, but for eight channels throughout."""
    random, weights = np.random.RandomState(0), {}

    def add(conv, norm, channels, kernel):
        weights[f"{conv}.weight"] = random.normal(0, 0.1, (8, channels, kernel, kernel))
        for part in ("weight", "bias", "running_mean", "running_var"):
            weights[f"{norm}.{part}"] = random.uniform(0.5, 1, 8)

    add("conv1", "bn1", 3, 7)
    for block in (f"layer{stage}.{number}" for stage in range(1, 5) for number in range(2)):
        for index in (1, 2):
            add(f"{block}.conv{index}", f"{block}.bn{index}", 8, 3)
    for stage in (2, 3, 4):
        add(f"layer{stage}.0.downsample.0", f"layer{stage}.0.downsample.1", 8, 1)
    weights |= {"fc.weight": random.normal(size=(1000, 8)), "fc.bias": np.zeros(1000)}
    return {name: array.astype(np.float32) for name, array in weights.items()}


@pytest.mark.slow
def test_the_commands_fine_tune_an_imported_net(tmp_path):
    folder = tmp_path / "pretrained"
    shutil.copytree(EXAMPLE, folder, ignore=shutil.ignore_patterns("output"))
    (tmp_path / "fashion_mnist").symlink_to(EXAMPLES / "fashion_mnist")
    (folder / "output").mkdir()
    build = runpy.run_path(str(EXAMPLE / "download.py"))["resnet18"]
    onnx.save(build(random_weights()), folder / "output" / "resnet18.onnx")
    commands = (EXAMPLE / "README.md").read_text().split("download.py\n")[1].split("```")[0]
    script = re.sub("^python", f"'{PYTHON}'", commands, flags=re.MULTILINE)
    log = execute(["sh", "-ec", script], cwd=folder)
    assert re.search(r"left as filled: fc_fashion$", log, re.MULTILINE)
    assert float(re.findall(r"accuracy = (\S+)", log)[-1]) > 0.25
    assert re.search(r"^output/test/boot/\d+.png\t\S+\t\d\t[a-z-]+$", log, re.MULTILINE)
