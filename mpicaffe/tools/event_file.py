"""Training figures as a TensorBoard event file: checksummed records of its Event message."""

import functools
import os
import struct
import time
from collections.abc import Iterator

from mpicaffe.log import log
from mpicaffe.tools.metrics_file import Report

_PREFIX = "events.out.tfevents."
# Field numbers of Event, Summary, Summary.Value and SessionLog.
_WALL_TIME, _STEP, _FILE_VERSION, _SUMMARY, _SESSION_LOG = 1, 2, 3, 5, 7
_VALUE = 1
_TAG, _SIMPLE_VALUE = 1, 2
_STATUS, _START = 1, 1
# Protobuf's wire types.
_VARINT, _DOUBLE, _BYTES, _FLOAT = 0, 1, 2, 5


class EventFile:
    def __init__(self, folder: str, iteration: int) -> None:
        """Start a new file. TensorBoard forgets what earlier ones say from `iteration` on."""
        os.makedirs(folder, exist_ok=True)
        if not iteration and any(name.startswith(_PREFIX) for name in os.listdir(folder)):
            log.warning("%s holds an earlier run, which this one will hide in TensorBoard", folder)
        # TensorBoard reads the files in the order of their names.
        name = f"{_PREFIX}{time.time():.6f}.{os.getpid()}"
        self._file = open(os.path.join(folder, name), "xb")  # noqa: SIM115
        self._write_event(0, _nested(_FILE_VERSION, b"brain.Event:2"))
        self._write_event(
            iteration, _nested(_SESSION_LOG, _key(_STATUS, _VARINT) + _varint(_START))
        )

    def write(self, report: Report) -> None:
        values = (
            _nested(_TAG, tag.encode()) + _key(_SIMPLE_VALUE, _FLOAT) + _single(value)
            for tag, value in _scalars(report)
            if value is not None
        )
        summary = b"".join(_nested(_VALUE, value) for value in values)
        self._write_event(report["iteration"], _nested(_SUMMARY, summary))

    def close(self) -> None:
        self._file.close()

    def _write_event(self, step: int, content: bytes) -> None:
        event = _key(_WALL_TIME, _DOUBLE) + struct.pack("<d", time.time())
        event += _key(_STEP, _VARINT) + _varint(step) + content
        length = struct.pack("<Q", len(event))
        self._file.write(length + _checksum(length) + event + _checksum(event))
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


def _single(value: float) -> bytes:
    largest = 3.4e38  # a float64 net's figures can exceed what the field holds
    return struct.pack("<f", max(-largest, min(value, largest)))


def _varint(number: int) -> bytes:
    low, high = number & 0x7F, number >> 7
    return bytes([low | 0x80]) + _varint(high) if high else bytes([low])


def _key(field: int, wire_type: int) -> bytes:
    return _varint(field << 3 | wire_type)


def _nested(field: int, content: bytes) -> bytes:
    return _key(field, _BYTES) + _varint(len(content)) + content


def _checksum(content: bytes) -> bytes:
    """CRC-32C, rotated and offset as TensorFlow's record files have it."""
    table, crc = _crc_table(), 0xFFFFFFFF
    for byte in content:
        crc = table[(crc ^ byte) & 0xFF] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


@functools.cache
def _crc_table() -> list[int]:
    table = list(range(256))
    for _ in range(8):
        table = [entry >> 1 ^ (0x82F63B78 if entry & 1 else 0) for entry in table]
    return table
