"""Turn Fashion-MNIST's IDX files into the two LMDBs that lenet.prototxt reads.

Usage: python prepare.py [FOLDER]

FOLDER holds the four IDX files, gzipped or not. The default is the sample beside this script.
The databases go to ./output, replacing any that an earlier run left there.
"""

import gzip
import math
import shutil
import struct
import sys
from pathlib import Path

import lmdb

from mpicaffe.formats.schema import Datum


def read_idx(path: Path) -> tuple[tuple[int, ...], bytes]:
    zipped = path.with_name(path.name + ".gz")
    try:
        content = path.read_bytes() if path.exists() else gzip.decompress(zipped.read_bytes())
        kind, axes = struct.unpack_from(">3sB", content)
        shape = struct.unpack_from(f">{axes}I", content, 4)
    except (OSError, EOFError, struct.error) as error:
        sys.exit(f"{path}[.gz] cannot be read: {error}")
    values = content[4 + 4 * axes :]
    if kind != b"\0\0\x08" or len(values) != math.prod(shape):
        sys.exit(f"{path} is not a whole IDX file of bytes")
    return shape, values


def convert(folder: Path, part: str, database: Path) -> None:
    (count, height, width), pixels = read_idx(folder / f"{part}-images-idx3-ubyte")
    _, labels = read_idx(folder / f"{part}-labels-idx1-ubyte")
    if len(labels) != count:
        sys.exit(f"{folder}: {count} {part} images, but {len(labels)} labels")
    shutil.rmtree(database, ignore_errors=True)
    database.mkdir(parents=True)
    size = height * width
    # Caffe cannot read the newer of LMDB's two formats.
    with (
        lmdb.open(str(database), map_size=4 * len(pixels) + 2**20, lib_version=0) as environment,
        environment.begin(write=True) as transaction,
    ):
        for index, label in enumerate(labels):
            image = pixels[index * size : (index + 1) * size]
            datum = Datum(channels=1, height=height, width=width, data=image, label=label)
            transaction.put(b"%08d" % index, datum.SerializeToString(), append=True)
    print(f"{database}: {count} images")


if __name__ == "__main__":
    source = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_name("sample")
    convert(source, "train", Path("output/train_lmdb"))
    convert(source, "t10k", Path("output/test_lmdb"))
