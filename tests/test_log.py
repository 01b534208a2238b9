"""The log, when stderr is closed, full or taken by another file."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.support.jobs import BASIC, NET, TRAIN, snapshots
from tests.support.marks import slow
from tests.support.nets import write_job
from tests.support.processes import PYTHON, command, execute

pytestmark = pytest.mark.usefixtures("folder")


@pytest.mark.parametrize("fault", ["closed", *slow("no reader", "full")])
def test_training_goes_on_without_stderr(fault):
    write_job(BASIC + "max_iter: 4 display: 1", NET)
    Path("noisy.py").write_text("import sys; print('loaded', file=sys.stderr)")
    redirection = {"closed": "<&- >&- 2>&-", "no reader": "", "full": "2>/dev/full"}[fault]
    reading, writing = os.pipe()
    os.close(reading)
    argv = ["sh", "-c", f'exec "$@" {redirection}', "sh", *command(*TRAIN, "--plugin=noisy.py")]
    with open(writing, "wb") as pipe:
        assert subprocess.run(argv, stderr=pipe).returncode == 0
    assert snapshots() == [4]


def test_no_log_line_lands_in_a_file_that_takes_the_number_of_stderr():
    script = """
import os, mpicaffe as caffe
caffe.log("shown")
os.close(2)
with open("victim", "w") as file:
    assert file.fileno() == 2
    caffe.log("lost")
caffe.log("lost too")
assert os.path.samefile("/dev/fd/2", os.devnull)
os.dup2(os.open("chosen", os.O_WRONLY | os.O_CREAT), 2)
caffe.log("redirected")
"""
    assert "shown" in execute([PYTHON, "-c", script])
    assert not Path("victim").read_text() and "redirected" in Path("chosen").read_text()
