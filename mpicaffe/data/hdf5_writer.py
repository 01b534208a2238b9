"""Adding rows to the datasets of an HDF5 file."""

import math
import os

import h5py
import numpy as np

from mpicaffe.errors import UserError, format_shape, require
from mpicaffe.formats.files import describe_os_error

_CHUNK_BYTES = 1 << 14


def append_rows(path: str, arrays: dict[str, np.ndarray], *, start: bool) -> None:
    """`start` replaces the file. It is complete and closed after each call."""
    try:
        with h5py.File(path, "w" if start else "a", libver="earliest", locking=False) as file:
            for name, rows in arrays.items():
                shape = rows.shape[1:]
                require(all(shape), f'{path}: the rows of "{name}" are empty')
                if name not in file:
                    chunks = (max(1, _CHUNK_BYTES // (rows.itemsize * math.prod(shape))), *shape)
                    file.create_dataset(
                        name, (0, *shape), rows.dtype, maxshape=(None, *shape), chunks=chunks
                    )
                require(
                    file[name].shape[1:] == shape,
                    f'{path}: the rows of "{name}" have the shape '
                    f"{format_shape(file[name].shape[1:])}, not {format_shape(shape)}",
                )
            for name, rows in arrays.items():
                dataset, count = file[name], len(file[name])
                dataset.resize(count + len(rows), axis=0)
                dataset[count:] = rows
    except (OSError, RuntimeError) as error:
        reason = describe_os_error(error) if isinstance(error, OSError) else error
        raise UserError(f"{path}: cannot be written: {reason}") from None


def keep_rows(path: str, most: int | None = None) -> int:
    """Drop the rows after the first `most`, and count the rest. A missing file has none."""
    if not os.path.exists(path):
        return 0
    try:
        with h5py.File(path, "r" if most is None else "r+", locking=False) as file:
            count = min(map(len, file.values()), default=0)
            if most is not None:
                count = min(count, most)
                for dataset in file.values():
                    dataset.resize(count, axis=0)
            return count
    except (OSError, RuntimeError, KeyError, TypeError) as error:
        raise UserError(
            f"{path}: is damaged, so its rows cannot be kept ({error}); move it away to go on"
        ) from None
