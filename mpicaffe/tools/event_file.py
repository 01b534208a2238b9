"""Training figures as a TensorBoard event file.

tensorboardX supplies the messages and the checksum. Its SummaryWriter is not used: that rewrites
users' tags, and writes on a thread whose death on a full disk would block training for ever.
"""

import os
import struct
import time
from collections.abc import Iterator
from typing import Any

from mpicaffe.log import log
from mpicaffe.tools.metrics_file import Report

_PREFIX = "events.out.tfevents."
_LARGEST = 3.4e38  # a float64 net's figures can exceed what an event holds


class EventFile:
    def __init__(self, folder: str, iteration: int) -> None:
        """Start a new file. TensorBoard forgets what earlier ones say from `iteration` on."""
        os.makedirs(folder, exist_ok=True)
        if not iteration and any(name.startswith(_PREFIX) for name in os.listdir(folder)):
            log.warning("%s holds an earlier run, which this one will hide in TensorBoard", folder)
        # TensorBoard reads the files in the order of their names.
        name = f"{_PREFIX}{time.time():.6f}.{os.getpid()}"
        self._file = open(os.path.join(folder, name), "xb")  # noqa: SIM115
        self._write_event(file_version="brain.Event:2")
        self._write_event(step=iteration, session_log={"status": "START"})

    def write(self, report: Report) -> None:
        values = [
            {"tag": tag, "simple_value": max(-_LARGEST, min(value, _LARGEST))}
            for tag, value in _scalars(report)
            if value is not None
        ]
        self._write_event(step=report["iteration"], summary={"value": values})

    def close(self) -> None:
        self._file.close()

    def _write_event(self, **fields: Any) -> None:
        from tensorboardX.proto.event_pb2 import Event
        from tensorboardX.record_writer import masked_crc32c

        event = Event(wall_time=time.time(), **fields).SerializeToString()
        # The library's RecordWriter would wait for the disk at every display.
        for part in (struct.pack("<Q", len(event)), event):
            self._file.write(part + struct.pack("<I", masked_crc32c(part)))
        self._file.flush()


def _scalars(report: Report) -> Iterator[tuple[str, float | None]]:
    group = f"{report['phase']}{report.get('net') or ''}"
    for name in ("loss", "lr", "epoch", "images_per_second"):
        yield f"{group}/{name}", report.get(name)
    for kind in ("losses", "outputs"):
        for name, value in report[kind].items():
            if isinstance(value, list):
                yield from ((f"{group}/{kind}/{name}/{i}", each) for i, each in enumerate(value))
            else:
                yield f"{group}/{kind}/{name}", value
