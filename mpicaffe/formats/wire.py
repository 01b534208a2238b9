"""Protobuf's framing of fields. The library would copy, or read, a whole file's arrays."""

import os
from typing import BinaryIO

Piece = bytes | memoryview

_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}  # by wire type


def field(number: int, content: list[Piece]) -> list[Piece]:
    """A message or bytes field, whose content is not copied."""
    return [_varint(number << 3 | _DELIMITED) + _varint(sum(map(len, content))), *content]


def read_without(file: BinaryIO, number: int) -> bytes | None:
    """The message in the file but for one field, which is skipped. None if it is malformed."""
    size, kept = os.fstat(file.fileno()).st_size, []
    while (start := file.tell()) < size:
        tag = _read_varint(file)
        if tag is None:
            return None
        kind = tag & 7
        length = _read_varint(file) if kind in (_VARINT, _DELIMITED) else _FIXED_SIZES.get(kind)
        if length is None or (end := file.tell() + length * (kind != _VARINT)) > size:
            return None
        if tag >> 3 != number:
            file.seek(start)
            kept.append(file.read(end - start))
        file.seek(end)
    return b"".join(kept)


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def _read_varint(file: BinaryIO) -> int | None:
    value = 0
    for shift in range(0, 70, 7):
        if not (byte := file.read(1)):
            break
        value |= (byte[0] & 127) << shift
        if byte[0] < 128:
            return value
    return None
