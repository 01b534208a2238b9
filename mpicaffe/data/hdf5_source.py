"""Rows of like-named datasets in a list of HDF5 files, read one batch at a time."""

import functools
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import h5py
import numpy as np

from mpicaffe.data import label_order
from mpicaffe.data.batch import Batch, BatchRequest
from mpicaffe.data.finite import require_finite
from mpicaffe.data.lists import read_file_list
from mpicaffe.engines.layout import Shape
from mpicaffe.errors import UserError, format_shape, located, require, suggestion
from mpicaffe.formats.files import describe_os_error
from mpicaffe.log import log

_OPEN_FILES = 64
_UNPACKED_BYTES = 1 << 30  # for each dataset name
_CHUNK_CACHE_BYTES = 256 << 20  # for each dataset name, shared among the open files


class Hdf5Source:
    """Only the prefetch thread may call `fill`."""

    def __init__(
        self, source: str, names: Sequence[str], dtype: np.dtype, *, shuffled: bool
    ) -> None:
        require(
            not (os.path.isfile(source) and h5py.is_hdf5(source)),
            f"{source}: is an HDF5 file, but the source must be a text file that lists such files",
        )
        self._files = read_file_list(source)
        self._names = list(names)
        self._dtype = dtype
        self._shuffled = shuffled
        # In stored order, a file is done with before the next is begun.
        self._most_open = min(len(self._files), _OPEN_FILES) if shuffled else 1
        self._open: dict[int, list[Any]] = {}  # the least recently used comes first
        self.row_shapes: list[Shape] = []
        self.row_shapes = [shape[1:] for shape in self._shapes(0)]

    def __len__(self) -> int:
        return int(self._starts[-1])

    def fill(self, batch: Batch, request: BatchRequest) -> None:
        indices = np.array(request.indices)
        targets = [
            batch.array(name, (len(indices), *shape), self._dtype)
            for name, shape in zip(self._names, self.row_shapes, strict=True)
        ]
        files = np.searchsorted(self._starts, indices, side="right") - 1
        for number in dict.fromkeys(files.tolist()):
            (items,) = np.nonzero(files == number)
            rows = indices[items] - self._starts[number]
            with self._reading(number):
                for target, dataset in zip(targets, self._datasets(number), strict=True):
                    _copy_rows(
                        dataset, rows, target.reshape(len(target), *dataset.shape[1:]), items
                    )
        for top in sorted(request.finite_tops):
            require_finite(targets[top], functools.partial(self._describe, top, indices, files))

    def sample_labels(self, top: int) -> list[float]:
        """The labels of the first rows and the last, if each has one. Any thread may call it."""
        if math.prod(self.row_shapes[top]) != 1:
            return []
        labels: list[float] = []
        filled = np.flatnonzero(np.diff(self._starts)).tolist()
        for number in filled:
            if missing := min(label_order.SAMPLE, len(self) - 1) - len(labels):
                labels += self._values(number, top, slice(missing))
        return labels + self._values(filled[-1], top, slice(-1, None))

    def _values(self, number: int, top: int, rows: slice) -> list[float]:
        with self._reading(number), self._open_file(number) as file:
            return _dataset(file, self._names[top])[rows].ravel().tolist()

    def _describe(self, top: int, indices: np.ndarray, files: np.ndarray, item: int) -> str:
        row = indices[item] - self._starts[files[item]]
        return f'{self._files.path(files[item])}: row {row} of "{self._names[top]}"'

    @functools.cached_property
    def _starts(self) -> np.ndarray:
        """The index of each file's first row, and then the total."""
        starts = np.cumsum([0, *(self._shapes(i)[0][0] for i in range(len(self._files)))])
        require(starts[-1], f"{self._files.source}: its files hold no rows")
        return starts

    def _shapes(self, number: int) -> list[Shape]:
        with self._reading(number), self._open_file(number) as file:
            return [dataset.shape for dataset in self._checked_datasets(file)]

    def _datasets(self, number: int) -> list[Any]:
        datasets = self._open.pop(number, None)
        if datasets is None:
            if len(self._open) == self._most_open:
                del self._open[next(iter(self._open))]
            datasets = self._checked_datasets(self._open_file(number))
            require(
                len(datasets[0]) == self._starts[number + 1] - self._starts[number],
                "has changed its number of rows since the job began",
            )
            datasets = [self._quickest_form(dataset) for dataset in datasets]
        self._open[number] = datasets
        return datasets

    def _open_file(self, number: int) -> h5py.File:
        path = self._files.path(number)
        require(os.path.isfile(path), "there is no such file")
        require(h5py.is_hdf5(path), "is not an HDF5 file")
        cache = {"rdcc_nbytes": _CHUNK_CACHE_BYTES // self._most_open, "rdcc_nslots": 10007}
        try:
            return h5py.File(path, "r", locking=False, **cache)
        except OSError:  # a file that this process has open already must be locked in the same way
            return h5py.File(path, "r", **cache)

    def _checked_datasets(self, file: h5py.File) -> list[h5py.Dataset]:
        datasets = [_dataset(file, name) for name in self._names]
        for name, dataset in zip(self._names, datasets, strict=True):
            require(
                len(dataset) == len(datasets[0]),
                f'"{name}" has {len(dataset)} rows, but "{self._names[0]}" has {len(datasets[0])}',
            )
        for name, dataset, shape in zip(self._names, datasets, self.row_shapes, strict=False):
            require(
                _squeezed(dataset.shape[1:]) == _squeezed(shape),
                f'the rows of "{name}" have the shape {format_shape(dataset.shape[1:])}, '
                f"but {format_shape(shape)} in {self._files.name(0)}",
            )
        return datasets

    def _quickest_form(self, dataset: h5py.Dataset) -> Any:
        # A shuffled reader would unpack such a chunk again for each of its rows.
        if not (self._shuffled and dataset.compression and dataset.chunks[0] > 1):
            return _mapped(dataset)
        row_bytes = math.prod(dataset.shape[1:]) * dataset.dtype.itemsize
        if len(self) * row_bytes <= _UNPACKED_BYTES and len(self._files) <= _OPEN_FILES:
            return dataset[()]
        log.warning(
            '%s: "%s" is compressed in chunks of many rows, which makes shuffling slow; '
            "store it uncompressed, or with one row in each chunk",
            *(self._files.source, dataset.name.lstrip("/")),
        )
        return dataset

    @contextmanager
    def _reading(self, number: int) -> Iterator[None]:
        with located(f"{self._files.place(number)}: {self._files.path(number)}"):
            try:
                yield
            except PermissionError as error:
                raise UserError(f"cannot be read: {describe_os_error(error)}") from None
            except (OSError, RuntimeError, KeyError, ValueError, TypeError) as error:
                raise UserError(f"is damaged or cut short: {error}") from None


def _dataset(file: h5py.File, name: str) -> h5py.Dataset:
    link = file.get(name, getlink=True) if name in file else None
    dataset = file.get(name)
    if dataset is None and isinstance(link, h5py.ExternalLink):
        raise UserError(f'"{name}" is a link into {link.filename}, where it is not found')
    if not isinstance(dataset, h5py.Dataset):
        known = [str(key) for key in file]
        raise UserError(
            f'has no dataset "{name}" for the top of that name{suggestion(name, known)}; '
            f"it holds {', '.join(known[:10]) or 'nothing'}"
        )
    require(dataset.dtype.kind in "fiub", f'"{name}" does not hold numbers')
    require(dataset.shape, f'"{name}" has no rows: it is not an array')
    # HDF5 silently reads a missing part of a virtual dataset as fill values.
    for part in dataset.virtual_sources() if dataset.is_virtual else []:
        beside = os.path.join(os.path.dirname(dataset.file.filename), part.file_name)
        require(
            os.path.exists(part.file_name) or os.path.exists(beside) or "%" in part.file_name,
            f'"{name}" is partly stored in {part.file_name}, which is not found',
        )
    return dataset


def _squeezed(shape: Shape) -> list[int]:
    return [size for size in shape if size != 1]


def _mapped(dataset: h5py.Dataset) -> Any:
    """A plainly stored dataset as an array, whose scattered rows NumPy reads far faster."""
    offset = dataset.id.get_offset()
    is_plain = dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype)
    if offset is None or not is_plain or dataset.id.get_storage_size() != dataset.nbytes:
        return dataset
    return np.asarray(np.memmap(dataset.file.filename, dataset.dtype, "r", offset, dataset.shape))


def _copy_rows(dataset: Any, rows: np.ndarray, target: np.ndarray, items: np.ndarray) -> None:
    if isinstance(dataset, np.ndarray) and dataset[0].nbytes < 4096:
        target[items] = dataset[rows]
        return
    breaks = np.flatnonzero((np.diff(rows) != 1) | (np.diff(items) != 1)) + 1
    for start, stop in zip([0, *breaks], [*breaks, len(rows)], strict=True):
        row, item, count = rows[start], items[start], stop - start
        target[item : item + count] = dataset[row : row + count]
