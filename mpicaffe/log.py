"""Logging in glog's line format, which Caffe's log tools parse."""

import errno
import getpass
import io
import logging
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

log = logging.getLogger("mpicaffe")
# By glog's numbers. Errors always show, as they are the only word of why a job ended.
_LEVELS = (logging.INFO, logging.WARNING, logging.ERROR)
_glog_flags: dict[str, str] = {}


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


class _LogFile(logging.FileHandler):
    """glog's file for one level and those above it, which appears with its first line."""

    def __init__(self, folder: str, program: str, level: int) -> None:
        user, severity = "invalid-user", logging.getLevelName(level)
        with suppress(KeyError, OSError):  # in a container, the user may have no name
            user = getpass.getuser()
        stamp = f"{datetime.now():%Y%m%d-%H%M%S}.{os.getpid()}"
        name = f"{program}.{os.uname().nodename}.{user}.log.{severity}.{stamp}"
        super().__init__(os.path.join(folder, name), delay=True, errors="backslashreplace")
        self._link = os.path.abspath(os.path.join(folder, f"{program}.{severity}"))
        self.setLevel(level)
        self.setFormatter(GlogFormatter())
        self.addFilter(_WarnOnce())

    def _open(self) -> io.TextIOWrapper:
        file = super()._open()
        file.write(f"Log file created at: {datetime.now():%Y/%m/%d %H:%M:%S}\n")
        with suppress(OSError):
            if os.path.islink(self._link):
                os.unlink(self._link)
            os.symlink(os.path.basename(self.baseFilename), self._link)
        return file

    def emit(self, record: logging.LogRecord) -> None:
        try:
            super().emit(record)
        except OSError:  # from opening the file; the base class catches those of writing
            self.handleError(record)

    def handleError(self, record: logging.LogRecord) -> None:
        if self not in log.handlers:  # the file of another level has failed at this line
            return
        log.handlers = [handler for handler in log.handlers if not isinstance(handler, _LogFile)]
        reason = getattr(sys.exception(), "strerror", sys.exception())
        for handler in log.handlers:
            if record.levelno < handler.level:
                handler.handle(record)
            handler.setLevel(logging.NOTSET)
        log.warning("The log goes to stderr alone: %s: %s", self.baseFilename, reason)


def glog_level(number: int) -> int:
    return _LEVELS[min(max(number, 0), 2)]


def follow_glog(program: str, *, is_root: bool, flags: Mapping[str, str] | None = None) -> None:
    """Apply glog's flags, or else its variables. A later call keeps the flags, and the files."""
    if flags is not None:
        _glog_flags.clear()
        _glog_flags.update(flags)
    if is_root and _glog_setting("minloglevel").isdecimal():
        log.setLevel(glog_level(int(_glog_setting("minloglevel"))))
    folder, has_files = _glog_setting("log_dir"), any(isinstance(h, _LogFile) for h in log.handlers)
    if not folder or has_files or _is_on(_glog_setting("logtostderr")):
        return
    # Caffe's programs turn this on after glog has read the variable, so only the flag counts.
    if not _is_on(_glog_flags.get("alsologtostderr", "true")):
        threshold = _glog_setting("stderrthreshold")
        for handler in log.handlers:
            handler.setLevel(glog_level(int(threshold) if threshold.isdecimal() else 2))
    log.handlers = [*log.handlers, *(_LogFile(folder, program, level) for level in _LEVELS)]


def _glog_setting(name: str) -> str:
    return _glog_flags.get(name, os.environ.get(f"GLOG_{name}", ""))


def _is_on(text: str) -> bool:
    return text.lower().startswith(("t", "y", "1"))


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
