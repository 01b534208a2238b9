"""The mean image of a database, and the deviation of its channels."""

import os

import numpy as np

from mpicaffe.data.databases import Database
from mpicaffe.data.datums import unpack_datum
from mpicaffe.data.finite import require_finite
from mpicaffe.data.record_kinds import kind_of
from mpicaffe.errors import UserError, format_shape
from mpicaffe.formats import binaryproto
from mpicaffe.formats.saved_schema import SavedBlob
from mpicaffe.tools.progress import track
from mpicaffe.tools.workers import map_in_order

_BYTE_SUMS = 257  # 257 x 255 is the most that a 16-bit sum holds
_DEVIATION_RECORDS = 5000  # squaring takes longer than all the rest


def mean_and_deviations(database: Database) -> tuple[np.ndarray, np.ndarray]:
    """The mean image, summed exactly, and each channel's deviation in evenly spaced records."""
    kind = kind_of(database)

    def decode(item: tuple[bytes, bytes]) -> tuple[str, np.ndarray]:
        name = database.describe(item[0])
        pixels = unpack_datum(kind.parse(item[1], name)[0], name).pixels
        require_finite(pixels, lambda _: name)
        return name, pixels

    shape = decode(database.item(0))[1].shape
    total, recent, count = np.zeros(shape), np.zeros(shape, np.uint16), 0
    stride, moments = -(-len(database) // _DEVIATION_RECORDS), []
    for name, pixels in track(map_in_order(decode, database.items()), len(database), "records"):
        if pixels.shape != shape:
            raise UserError(
                f"{name}: has the shape {format_shape(pixels.shape)}, but the first record has "
                f"{format_shape(shape)}; a mean image needs one shape, "
                "so resize the images as you convert them, or give the net mean_value"
            )
        if pixels.itemsize == 1:
            recent += pixels
        else:
            total += pixels
        if count % stride == 0:
            planes = pixels.reshape(len(pixels), -1).astype(np.float64, order="C")
            moments.append((planes.sum(axis=1), np.vecdot(planes, planes)))
        count += 1
        if count % _BYTE_SUMS == 0:
            total += recent
            recent.fill(0)
    means, squares = np.mean(moments, axis=0) / total[0].size
    return (total + recent) / count, np.sqrt(np.maximum(squares - means**2, 0))


def encode_mean(mean: np.ndarray) -> bytes:
    # Caffe's transformer and users' scripts read the old four axes, not `shape`.
    channels, height, width = mean.shape
    blob = SavedBlob(num=1, channels=channels, height=height, width=width)
    blob.data.append(mean.astype("<f4").tobytes())
    return blob.SerializeToString()


def is_mean_file(path: str) -> bool:
    try:
        return os.path.isfile(path) and binaryproto.read_blob(path).size > 0
    except UserError:
        return False
