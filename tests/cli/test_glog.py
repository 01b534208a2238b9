"""glog's flags and variables."""

import os
import sys
from pathlib import Path

import pytest

import mpicaffe


@pytest.fixture
def levels(tmp_path, monkeypatch, capsys):
    """Runs a command that logs a line, and then an error. Gives the levels that stderr got."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys.modules["mpicaffe.log"], "_glog_flags", {})
    Path("logs").mkdir()
    Path("build").touch()

    def run(*flags, **variables):
        for name, value in variables.items():
            monkeypatch.setenv(f"GLOG_{name}", value)
        assert mpicaffe.main(["link", ".", *flags]) == 1
        return "".join(line[0] for line in capsys.readouterr().err.splitlines())

    return run


def test_the_level_hides_all_but_errors_and_a_flag_wins(levels):
    assert levels() == "IE"
    assert levels(minloglevel="3") == "E"
    assert levels("--minloglevel=0") == "IE"


def test_the_folder_gets_a_file_for_each_level(levels):
    assert levels("--log_dir=logs", logtostderr="1") == "IE" and not os.listdir("logs")
    assert levels("--log_dir=logs", "--nologtostderr", "--noalsologtostderr") == "E"
    for level, expected in {"INFO": "LIE", "WARNING": "LE", "ERROR": "LE"}.items():
        lines = Path(f"logs/mpicaffe.{level}").read_text().splitlines()
        assert "".join(line[0] for line in lines) == expected


def test_a_missing_folder_loses_no_line(levels):
    assert sorted(levels("--noalsologtostderr", log_dir="missing")) == ["E", "I", "W"]


def test_a_link_to_the_program_under_a_tools_name_is_that_tool(levels, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["tools/compute_image_mean.bin", "--help"])
    assert mpicaffe.main() == 0
    assert "usage: mpicaffe compute_image_mean" in capsys.readouterr().out
