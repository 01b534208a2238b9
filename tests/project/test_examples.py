"""The examples, run as their READMEs say."""

import re
import shutil

import pytest

from tests.support.paths import EXAMPLES
from tests.support.processes import PYTHON, execute, run


@pytest.mark.slow
@pytest.mark.parametrize(
    ("example", "data", "least"), [("lstm", "lstm", 0.99), ("residual", "fashion_mnist", 0.8)]
)
def test_the_example_learns(example, data, least, tmp_path):
    for path in (EXAMPLES / example).glob("*.prototxt"):
        shutil.copy(path, tmp_path)
    execute([PYTHON, EXAMPLES / data / "prepare.py"], cwd=tmp_path)
    log = run("train", "solver.prototxt", ranks=2, cwd=tmp_path)
    assert float(re.findall(r"accuracy = (\S+)", log)[-1]) > least


@pytest.mark.usefixtures("folder")
def test_the_extension_example_trains(folder):
    shutil.copytree(EXAMPLES / "extension", folder, dirs_exist_ok=True)
    log = run("train", "solver.prototxt", "--plugin", "plugin.py", ranks=2)
    losses = [float(loss) for loss in re.findall(r"iters\), loss = (\S+)", log)]
    assert losses[-1] < losses[0] / 20


@pytest.mark.usefixtures("folder")
def test_the_demo_learns(folder):
    example = EXAMPLES / "fashion_mnist"
    shutil.copy(example / "lenet.prototxt", folder)
    execute([PYTHON, example / "prepare.py"])
    log = run("train", example / "solver.prototxt", ranks=4)
    assert float(re.findall(r"accuracy = (\S+)", log)[-1]) > 0.83
