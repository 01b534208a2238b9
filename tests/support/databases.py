"""LMDBs of Datum records. As a script: write the sample database into a folder."""

import sys
from pathlib import Path

import lmdb
import numpy as np

from mpicaffe.formats import schema
from tests.support import cases


def sample_records():
    random = np.random.RandomState(0)
    pixels = random.randint(256, size=(cases.RECORD_COUNT, *cases.RECORD_SHAPE)).astype(np.uint8)
    return pixels, random.randint(3, size=cases.RECORD_COUNT)


def datum(pixels, label=0):
    channels, height, width = pixels.shape
    record = schema.Datum(channels=channels, height=height, width=width, label=int(label))
    if pixels.dtype == np.uint8:
        record.data = pixels.tobytes()
    else:
        record.float_data.extend(pixels.ravel().tolist())
    return record.SerializeToString()


def write_lmdb(path, values):
    with (
        lmdb.open(str(path), map_size=1 << 28, lib_version=0, sync=False) as environment,
        environment.begin(write=True) as transaction,
    ):
        for index, value in enumerate(values):
            transaction.put(b"%08d" % index, value)


def write_sample_database(folder):
    write_lmdb(Path(folder, "train_lmdb"), map(datum, *sample_records()))


if __name__ == "__main__":
    write_sample_database(sys.argv[1])
