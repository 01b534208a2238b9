"""The report of each rank's time."""

import re
import time

import pytest

from mpicaffe.layers.data import Data
from mpicaffe.solvers.timing import Times, findings
from tests.support.jobs import BASIC, NET, TRAIN, probe, train_here
from tests.support.nets import write_job
from tests.support.processes import run

pytestmark = pytest.mark.usefixtures("folder")


def test_the_report_names_a_straggler():
    write_job(BASIC + "max_iter: 6", NET + probe("Slow", "loss", "copy", "0.3 1"))
    log = run(*TRAIN, ranks=2)
    shares = re.findall(r"rank \d, host \S+: data (\d+)%, compute (\d+)%, waiting (\d+)%", log)
    (_, _, waiting), (_, compute, _) = shares
    assert int(waiting) > 50 and int(compute) > 50 and "Straggler: rank 1, host" in log


def test_the_report_comes_by_the_clock_and_names_slow_data(logged, monkeypatch):
    forward = Data.forward
    monkeypatch.setattr(Data, "forward", lambda *blobs: time.sleep(0.1) or forward(*blobs))
    write_job(BASIC + "max_iter: 28", NET)
    train_here("--report_minutes=0.02")
    assert logged.text.count("Time in iterations") >= 2 and "Slow data: rank 0" in logged.text


def test_only_what_stands_out_is_named():
    assert findings([Times(1, 8, 1, 0), Times(0, 9, 1, 0)], ["a", "b"]) == []
    (slow_disk,) = findings([Times(0, 4, 0, 6), Times(0, 4, 6, 0)], ["a", "b"])
    (slow_link,) = findings([Times(0, 4, 6, 0), Times(0, 4, 6, 0)], ["a", "b"])
    assert slow_disk.startswith("Slow snapshots") and slow_link.startswith("Slow exchange")
