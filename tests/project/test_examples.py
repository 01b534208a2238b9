"""The LSTM and residual examples, run as their READMEs say."""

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
