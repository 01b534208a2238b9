"""Random data for the benchmark nets. The name of a net's source says what it holds.

3x32x32_lmdb          images of that shape, with labels
1x33x33_masks_lmdb    a class for each pixel
3x200-400x200-400_*   either of those, in many sizes within these bounds
3x16x56x56_clips      an HDF5 list of video clips, with labels
32x8000_words         an HDF5 list of 32 streams of text, from a vocabulary of 8000
"""

import re
from pathlib import Path

import numpy as np

from mpicaffe.formats import schema

_RECORDS = 512
_SIZES = 300
_CLIPS = 32
_WORDS = 2000  # in each stream
_MASK_VALUES = np.array([*range(21), 255], np.uint8)


def record_shapes(source: str) -> list[tuple[int, ...]]:
    """The shapes that the records go through, in order. Images and their masks get the same."""
    channels, *axes = Path(source).name.partition("_")[0].split("x")
    bounds = np.array([re.findall(r"\d+", axis) for axis in axes], int)
    low, high = bounds[:, 0], bounds[:, -1]
    drawn = np.random.default_rng(0).integers(low, high + 1, (2 * _SIZES, len(axes)))
    return list(dict.fromkeys((int(channels), *sizes) for sizes in drawn.tolist()))[:_SIZES]


def write(source: Path) -> None:
    random, shapes = np.random.default_rng(0), record_shapes(source.name)
    if source.name.endswith("_clips"):
        clips = random.random((_CLIPS, *shapes[0]))
        _write_hdf5(source, data=clips, label=np.arange(_CLIPS) % 10)
    elif source.name.endswith("_words"):
        streams, vocabulary = shapes[0]
        words = random.integers(vocabulary, size=(_WORDS + 1, streams))
        goes_on = np.indices((_WORDS, streams))[0] > 0
        _write_hdf5(source, data=words[:-1], cont=goes_on, label=words[1:])
    else:
        _write_lmdb(source, shapes if len(shapes) > 1 else shapes * _RECORDS)


def _write_lmdb(path: Path, shapes: list[tuple[int, ...]]) -> None:
    import lmdb  # launch/gpu-check does without

    random = np.random.default_rng(0)
    with (
        lmdb.open(str(path), map_size=2**30, lib_version=0) as environment,
        environment.begin(write=True) as transaction,
    ):
        for index, (channels, height, width) in enumerate(shapes):
            count, is_mask = channels * height * width, "_masks_" in path.name
            pixels = bytes(random.choice(_MASK_VALUES, count)) if is_mask else random.bytes(count)
            datum = schema.Datum(
                channels=channels, height=height, width=width, data=pixels, label=index % 10
            )
            transaction.put(b"%08d" % index, datum.SerializeToString())


def _write_hdf5(listing: Path, **arrays: np.ndarray) -> None:
    import h5py

    path = listing.with_suffix(".h5")
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file[name] = array.astype(np.float32)
    listing.write_text(f"{path}\n")
