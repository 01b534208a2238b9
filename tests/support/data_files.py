"""Writing images, lists, databases, HDF5 files and videos for tests."""

import importlib.util
from pathlib import Path

import h5py
import numpy as np
import pytest

from mpicaffe.data.images import opencv
from mpicaffe.formats import schema

HAS_PLYVEL = bool(importlib.util.find_spec("plyvel"))  # it has no wheel for some Pythons


def noise(*shape, seed=0):
    return np.random.RandomState(seed).randint(256, size=shape).astype(np.uint8)


def encode(image, suffix=".png"):
    return opencv().imencode(suffix, image)[1].tobytes()


def encoded_datum(image, label=0, suffix=".png"):
    return schema.Datum(encoded=True, data=encode(image, suffix), label=label).SerializeToString()


def write_image_list(path, images):
    """Each image's label is its index."""
    for index, image in enumerate(images):
        Path(f"{index}.png").write_bytes(encode(image))
    Path(path).write_text("".join(f"{index}.png {index}\n" for index in range(len(images))))


def skip_without_plyvel(text):
    """If `text`, a net or a command, speaks of a LevelDB."""
    if "leveldb" in text and not HAS_PLYVEL:
        pytest.skip("needs plyvel")


def write_leveldb(path, values, **options):
    plyvel = pytest.importorskip("plyvel")
    with plyvel.DB(str(path), create_if_missing=True, **options) as database:
        for index, value in enumerate(values):
            database.put(b"%08d" % index, value)


def write_hdf5(path, options=None, **arrays):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, **options or {})


def write_video(path, frames):
    """Without loss."""
    cv2 = opencv()
    writer = cv2.VideoWriter(path, cv2.VideoWriter_fourcc(*"FFV1"), 10, frames[0].shape[1::-1])
    for frame in frames:
        writer.write(frame)
    writer.release()


def batches(net, count, blob="data"):
    found = []
    for _ in range(count):
        net.forward()
        found.append(net.blobs[blob].data.copy())
    return np.array(found)
