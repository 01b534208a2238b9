"""Training figures as JSON Lines. See docs/tools.md."""

import itertools
import json
import os
from typing import Any, BinaryIO

from mpicaffe.errors import UserError
from mpicaffe.log import log

Report = dict[str, Any]  # one line of the file: a display or a test

_OPENING = b'{"phase": '


def parse_report(line: str | bytes) -> Report | None:
    try:
        report = json.loads(line)
    except (ValueError, RecursionError):
        return None
    is_report = (
        isinstance(report, dict)
        and report.get("phase") in ("train", "test")
        and isinstance(report.get("iteration"), int)
        and isinstance(report.get("outputs"), dict)
    )
    return report if is_report else None


class MetricsFile:
    def __init__(self, path: str, iteration: int) -> None:
        """Go on from `iteration`, so that the file reads as that of an unbroken run."""
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        if os.path.isfile(path):
            _rewind(path, iteration)
        self._file = open(path, "a", encoding="utf-8")  # noqa: SIM115

    def write(self, report: Report) -> None:
        print(json.dumps(report), file=self._file, flush=True)

    def close(self) -> None:
        self._file.close()


def _rewind(path: str, iteration: int) -> None:
    with open(path, "r+b") as file:
        kept_bytes, dropped = _find_cut(file, path, iteration)
        if iteration or not dropped:
            file.truncate(kept_bytes)
            if dropped:
                log.info("%s: dropped %d line(s) from iteration %d on", path, dropped, iteration)
            return
    names = (f"{path}.{number}" for number in itertools.count(1))
    aside = next(name for name in names if not os.path.lexists(name))
    os.rename(path, aside)
    log.warning("%s is from an earlier run, and has been moved to %s", path, aside)


def _find_cut(file: BinaryIO, path: str, iteration: int) -> tuple[int, int]:
    """The bytes that the reports before `iteration` take, and how many reports follow them."""
    kept_bytes = dropped = 0
    for number, line in enumerate(file, 1):
        # A killed job can leave part of a line, and a crashed host NULs in place of its end.
        start = line.rstrip(b"\0")[: len(_OPENING)]
        if not line.endswith(b"\n") and _OPENING.startswith(start):
            break
        report = parse_report(line)
        if report is None and line.strip():
            raise UserError(f"{path}:{number}: is not a line of metrics; name another file")
        if report and (dropped or report["iteration"] >= iteration):
            dropped += 1
        elif not dropped:
            kept_bytes += len(line)
    return kept_bytes, dropped
