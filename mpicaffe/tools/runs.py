"""The course of training runs, read from Caffe's logs, ours, or metrics files."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from mpicaffe.errors import require
from mpicaffe.formats.files import read_text
from mpicaffe.log import log
from mpicaffe.tools.metrics_file import Report, parse_report

_NUMBER = r"([-+]?(?:nan|inf|\d+\.?\d*(?:e[-+]?\d+)?))"
_ITERATION = re.compile(r"Iteration (\d{1,12})\b(.*)")
_TESTING = re.compile(r"Testing net \(#(\d{1,6})\)")
_FIGURE = re.compile(rf", (loss|lr) = {_NUMBER}")
_OUTPUT = re.compile(
    rf"(Train|Test) net output #\d+: (.*?) = {_NUMBER}(?: \(\* \S+ = {_NUMBER} loss\))?\s*$"
)


@dataclass
class RunHistory:
    name: str
    reports: list[Report] = field(default_factory=list)

    def place_of(self, report: Report) -> int:
        """The index for a new report: the end, unless a resume has repeated its iteration."""
        place = len(self.reports)
        for index in reversed(range(place)):
            other = self.reports[index]
            if other["iteration"] < report["iteration"]:
                break
            is_same = all(other.get(key) == report.get(key) for key in ("phase", "net"))
            if is_same or other["iteration"] > report["iteration"]:
                place = index
        return place


def read_runs(paths: Sequence[str]) -> list[RunHistory]:
    """Each start from iteration 0 is a run. A later start continues it, replacing what follows."""
    runs: list[RunHistory] = []
    for path in paths:
        reports = list(_reports(path))
        require(reports, f"{path}: is no training log or metrics file, or shows no iteration yet")
        starts = 0
        for report in reports:
            goes_back = runs and runs[-1].place_of(report) < len(runs[-1].reports)
            if not runs or (not report["iteration"] and (goes_back or report is reports[0])):
                starts += 1
                runs.append(RunHistory(path if starts == 1 else f"{path} ({starts})"))
            runs[-1].reports[runs[-1].place_of(report) :] = [report]
    return runs


def _reports(path: str) -> Iterator[Report]:
    """A log's report is passed on at its first line, and filled in by the following ones."""
    latest: dict[str, Report] = {}

    def start(phase: str, iteration: str, **figures: float) -> Report:
        latest[phase] = {"phase": phase, "iteration": int(iteration), "losses": {}, "outputs": {}}
        latest[phase].update(figures)
        return latest[phase]

    for number, line in enumerate(read_text(path).split("\n"), 1):
        if line.lstrip().startswith("{") and '"phase"' in line:
            if report := parse_report(line):
                yield report
            else:
                log.warning("%s:%d: is damaged, and is left out", path, number)
        elif output := _OUTPUT.search(line):
            if output[1].lower() in latest:
                _add_output(latest[output[1].lower()], output)
        elif iteration := _ITERATION.search(line):
            figures = {name: float(value) for name, value in _FIGURE.findall(iteration[2])}
            if testing := _TESTING.search(iteration[2]):
                yield start("test", iteration[1], net=int(testing[1]))
            elif "loss" in figures:
                yield start("train", iteration[1], **figures)
            elif latest.get("train", {}).get("iteration") == int(iteration[1]):
                latest["train"].update(figures)


def _add_output(report: Report, output: re.Match[str]) -> None:
    _, name, value, share = output.groups()
    if share and report["phase"] == "test":
        report["loss"] = report.get("loss", 0) + float(share)
    group = report["losses" if share else "outputs"]
    if name not in group:
        group[name] = float(value)
    elif isinstance(group[name], list):
        group[name].append(float(value))
    else:
        group[name] = [group[name], float(value)]
