"""Logging in glog's line format, which Caffe's log tools parse."""

import errno
import io
import logging
import os
import sys
from datetime import datetime
from typing import Any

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


class _Stderr(io.FileIO):
    """Drops what cannot be written: losing the log is no reason to lose the job."""

    def write(self, data: Any) -> int:
        try:
            # Unlike stderr, a file that Python has since opened on this number is not inheritable.
            if os.get_inheritable(self.fileno()):
                return super().write(data) or len(data)
        except OSError as error:
            if error.errno == errno.EBADF:
                reserve_standard_descriptors()
        return len(data)


def reserve_standard_descriptors() -> None:
    """Put /dev/null on those that are closed, or the next file opened would get their output."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


def log_to_stderr(*, errors_only: bool) -> None:
    if sys.stderr is sys.__stderr__:  # or else the program has made its own arrangements
        reserve_standard_descriptors()
        sys.stderr = io.TextIOWrapper(
            _Stderr(2, "w", closefd=False),
            encoding=getattr(sys.stderr, "encoding", None),
            errors="backslashreplace",
            line_buffering=True,
        )
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(GlogFormatter())
    handler.addFilter(_WarnOnce())
    log.handlers = [handler]
    log.propagate = False
    log.setLevel(logging.ERROR if errors_only else logging.INFO)
