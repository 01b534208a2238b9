"""Logging in glog's line format, which Caffe's log tools parse."""

import logging
import sys
from datetime import datetime

log = logging.getLogger("mpicaffe")


class GlogFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created).strftime("%m%d %H:%M:%S.%f")
        place = f"{record.filename}:{record.lineno}"
        return f"{record.levelname[0]}{time} {record.process:5d} {place}] {record.getMessage()}"


class _WarnOnce(logging.Filter):
    """Training and test nets come from one file, and would repeat each other's warnings."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno != logging.WARNING:
            return True
        new = record.getMessage() not in self._seen
        self._seen.add(record.getMessage())
        return new


def log_to_stderr(*, errors_only: bool) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(GlogFormatter())
    handler.addFilter(_WarnOnce())
    log.handlers = [handler]
    log.propagate = False
    log.setLevel(logging.ERROR if errors_only else logging.INFO)
