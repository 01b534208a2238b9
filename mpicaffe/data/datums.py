"""Datum records: raw bytes, floats or an encoded image, and a label."""

import math
from collections.abc import Iterator

import numpy as np
from google.protobuf.message import DecodeError

from mpicaffe.data import label_order
from mpicaffe.data.databases import Database
from mpicaffe.data.images import decode_image
from mpicaffe.data.source import Record, Source, Stack
from mpicaffe.errors import UserError, format_shape
from mpicaffe.formats import schema


def parse_datum(value: bytes, name: str) -> schema.Datum:
    """`name` is for messages."""
    try:
        return schema.Datum.FromString(value)
    except DecodeError:
        raise UserError(f"{name}: is not a Datum") from None


def decode_datum(value: bytes, name: str, *, color: bool | None = None) -> Record:
    """`color` is for an encoded image: see `decode_image`."""
    return unpack_datum(parse_datum(value, name), name, color=color)


def unpack_datum(datum: schema.Datum, name: str, *, color: bool | None = None) -> Record:
    data = datum.data
    if datum.encoded:
        return Record(decode_image(data, name, color=color).transpose(2, 0, 1), datum.label)
    shape = channels, height, width = datum.channels, datum.height, datum.width
    count = len(data) or len(datum.float_data)
    if min(shape) < 1 or count != channels * height * width:
        raise UserError(f"{name}: has the shape {format_shape(shape)} but holds {count} values")
    if data:
        return Record(np.ndarray(shape, np.uint8, data), datum.label)
    return Record(np.array(datum.float_data, np.float32).reshape(shape), datum.label)


class DatumSource(Source):
    def __init__(self, database: Database, color: bool | None = None) -> None:
        self.database = database
        self._color = color

    def __len__(self) -> int:
        return len(self.database)

    def read(self, index: int) -> Record:
        key, value = self.database.item(index)
        return decode_datum(value, self.database.describe(key), color=self._color)

    def read_stack(self, indices: list[int]) -> Stack | None:
        try:
            datums = list(map(schema.Datum.FromString, self.database.items_at(indices)[1]))
        except DecodeError:
            return None
        data = [datum.data for datum in datums]
        kinds = {(d.encoded, d.channels, d.height, d.width) for d in datums}
        encoded, *shape = kinds.pop()
        if kinds or encoded or min(shape) < 1 or set(map(len, data)) != {math.prod(shape)}:
            return None
        pixels = np.ndarray((len(data), *shape), np.uint8, b"".join(data))
        return Stack(pixels, [datum.label for datum in datums])

    def sample_labels(self) -> Iterator[float | None]:
        last = self.database.last_item()
        for index in range(label_order.SAMPLE):
            key, value = self.database.item(index)
            yield self._label(key, value)
            if key == last[0]:  # a LevelDB's length would cost a scan
                return
        yield self._label(*last)

    def _label(self, key: bytes, value: bytes) -> int | None:
        datum = self.datum(key, value)
        return datum.label if datum.HasField("label") else None

    def describe(self, index: int) -> str:
        return self.database.describe(self.database.item(index)[0])

    def is_encoded(self, index: int) -> bool:
        return self.datum(*self.database.item(index)).encoded

    def floats_beside_pixels(self) -> int:
        """How many numbers the first record has in `float_data`, if that is not its image."""
        datum = self.datum(*self.database.item(0))
        return len(datum.float_data) if datum.data else 0

    def datum(self, key: bytes, value: bytes) -> schema.Datum:
        return parse_datum(value, self.database.describe(key))
