"""The commands of an example's README, as a user would type them."""

import os
import re
import shutil
from pathlib import Path

from tests.support.paths import EXAMPLES
from tests.support.processes import PYTHON, execute


def run_readme(tmp_path, monkeypatch, example, smaller, *, needs=()):
    """In a copy of `example`, beside those that it `needs`. `smaller` replaces parts of the
    commands. Returns their output, and stays in that copy.
    """
    for name in (example, *needs):
        shutil.copytree(EXAMPLES / name, tmp_path / name, ignore=shutil.ignore_patterns("output"))
    monkeypatch.chdir(tmp_path / example)
    monkeypatch.setenv("PATH", str(Path(PYTHON).parent), prepend=os.pathsep)
    (script,) = re.findall(r"```sh\n(.*?)```", Path("README.md").read_text(), re.DOTALL)
    for old, new in smaller.items():
        assert old in script
        script = script.replace(old, new)
    return execute(["bash", "-ec", script])
