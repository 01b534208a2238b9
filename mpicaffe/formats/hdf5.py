"""Weights and solver state in Caffe's HDF5 layout. See docs/snapshots.md."""

import io
import json
import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

import h5py
import numpy as np

from mpicaffe.errors import UserError, located, require
from mpicaffe.formats import contents
from mpicaffe.formats.contents import LayerWeights, Resume, SolverState, Weights
from mpicaffe.log import log

SIGNATURE = b"\x89HDF\r\n\x1a\n"
_VERSION = "mpicaffe_format"
_CHECKSUM = "mpicaffe_checksum"
_LAYERS = "mpicaffe_layers"
_RESUME = "mpicaffe_resume"
# Caffe would skip the layers that have another name in the file, but it fails without /data.
_DATA, _ENCODED_DATA, _ENCODED_FORMAT = "data", "mpicaffe_data", 2
_CHUNK_BYTES = 4 << 20


def group_names(layer_names: Iterable[str]) -> list[str]:
    """A distinct, legal group name for each layer: its own name wherever that can be."""
    names = list(layer_names)
    reserved = set(names)
    groups: dict[str, None] = {}
    for name in names:
        group = name
        if name in ("", ".") or "/" in name or "\0" in name or name in groups:
            group = quote(name, safe="")
            while group in reserved or group in groups or group in ("", "."):
                group += "~"
        groups[group] = None
    return list(groups)


def encoded_names(layer_names: Iterable[str]) -> list[str]:
    """The layer names that are no legal HDF5 group names. Caffe cannot load those layers."""
    names = list(layer_names)
    return [name for name, group in zip(names, group_names(names), strict=True) if name != group]


def warn_of_encoded_names(layer_names: Iterable[str]) -> None:
    if names := encoded_names(layer_names):
        log.warning(
            'Caffe cannot load %d layer(s), such as "%s", from HDF5, because of their names, and '
            "will refuse the whole file; a .caffemodel (BINARYPROTO) has no such limit",
            *(len(names), names[0]),
        )


def write_weights(path: str, weights: Weights) -> None:
    # Layers with parameters get the first claim on a name.
    layers = sorted(weights.layers, key=lambda layer: not layer.blobs)
    by_group = dict(zip(group_names(layer.name for layer in layers), layers, strict=True))
    is_encoded = any(layer.blobs and group != layer.name for group, layer in by_group.items())
    data = _ENCODED_DATA if is_encoded else _DATA
    groups: dict[str, dict[int, np.ndarray]] = {data: {}}
    for group, layer in by_group.items():
        owned = {i: blob for i, blob in layer.blobs.items() if i not in layer.borrowed}
        groups[f"{data}/{group}"] = owned
    if any(layer.diffs for layer in layers):
        groups |= {f"diff/{group}": layer.diffs for group, layer in by_group.items()}
    index = json.dumps([[group, layer.name] for group, layer in by_group.items()])
    version = _ENCODED_FORMAT if is_encoded else contents.FIRST_FORMAT
    _write(path, groups, {_LAYERS: _text(index.encode())}, version)


def write_state(path: str, state: SolverState) -> None:
    fields = {
        "iter": np.array([state.iteration], np.int32),
        "current_step": np.array([state.current_step], np.int32),
        "learned_net": _text(os.fsencode(state.weights_path)),
    }
    if state.resume:
        fields[_RESUME] = _text(state.resume.to_json().encode())
    _write(path, {"history": dict(enumerate(state.history))}, fields, contents.FIRST_FORMAT)


def read(path: str) -> Weights | SolverState:
    with _opening(path) as file:
        datasets = dict(_datasets(file))
        _verify(file, datasets)
        is_edited = _VERSION in file.attrs and _CHECKSUM not in file.attrs
        if "iter" not in datasets:
            return _decode_weights(datasets, is_edited=is_edited)
        state = _decode_state(datasets)
        if is_edited and state.resume:  # an edited state may name other weights
            state.resume.weights_checksum = None
        return state


def read_resume(path: str) -> Resume | None:
    with _opening(path) as file:
        contents.check_version(int(file.attrs.get(_VERSION, 0)))
        require("iter" in file, "is not a solver state")
        if _RESUME not in file:
            return None
        return Resume.from_json(_item(file, _RESUME, _RESUME)[()])


def read_checksum(path: str) -> int | None:
    with _opening(path) as file:
        return int(file.attrs[_CHECKSUM]) if _CHECKSUM in file.attrs else None


@contextmanager
def _opening(path: str) -> Iterator[h5py.File]:
    with located(path):
        try:
            with h5py.File(path, "r", locking=False) as file:
                yield file
        except (OSError, RuntimeError, KeyError, ValueError, TypeError, MemoryError) as error:
            raise UserError(f"is damaged or cut short: {error}") from None


class _Target(io.FileIO):
    """Keeps errors from the HDF5 library, which can crash after a write to a full disk."""

    error: OSError | None = None

    def write(self, content: Any) -> int:
        rest = whole = memoryview(content).cast("B")
        try:
            while rest and not self.error:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error.with_traceback(None)
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = self.error or error.with_traceback(None)
            return 0

    def check(self) -> None:
        if self.error:
            raise self.error


def _write(
    path: str, groups: dict[str, dict[int, np.ndarray]], fields: dict[str, np.ndarray], version: int
) -> None:
    datasets = {f"{g}/{i}": array for g, arrays in groups.items() for i, array in arrays.items()}
    datasets |= fields
    checksum = _checksum(sorted(datasets.items(), key=lambda item: item[0].split("/")))
    with _Target(path, "w+") as target:
        try:
            with h5py.File(target, "w", libver="earliest") as file:
                file.attrs[_VERSION], file.attrs[_CHECKSUM] = np.int32(version), np.uint32(checksum)
                for group in groups:
                    file.create_group(group)
                    target.check()
                for name, array in datasets.items():
                    _write_array(file, name, array)
                    target.check()
        finally:
            target.check()


def _write_array(file: h5py.File, name: str, array: np.ndarray) -> None:
    if not (array.ndim and array.size):  # only chunked datasets can carry a checksum
        file.create_dataset(name, data=array)
        return
    pieces = -(-array.nbytes // _CHUNK_BYTES)
    rows = -(-len(array) // pieces)
    dataset = file.create_dataset(
        name, array.shape, array.dtype, chunks=(rows, *array.shape[1:]), fletcher32=True
    )
    # In pieces, because no other thread can read its HDF5 data during a call.
    for start in range(0, len(array), rows):
        dataset[start : start + rows] = array[start : start + rows]


def _text(text: bytes) -> np.ndarray:
    # Caffe reads only fixed-length strings, and relies on the closing NUL.
    return np.array(text, dtype=f"S{len(text) + 1}")


def _datasets(group: h5py.Group, prefix: str = "") -> Iterator[tuple[str, np.ndarray]]:
    """Every dataset by its path, in name order, without ever leaving the file."""
    for name in sorted(group):
        path = prefix + name
        item = _item(group, name, path)
        if isinstance(item, h5py.Group):
            yield from _datasets(item, path + "/")
        elif isinstance(item, h5py.Dataset):
            yield path, np.asarray(item[()])


def _item(group: h5py.Group, name: str, path: str) -> Any:
    require(isinstance(group.get(name, getlink=True), h5py.HardLink), f"{path} is a link")
    item = group[name]
    if isinstance(item, h5py.Dataset):
        require(not (item.external or item.is_virtual), f"{path} is stored in another file")
    return item


def _checksum(datasets: Iterable[tuple[str, np.ndarray]]) -> int:
    """Covers names, shapes and types too, which HDF5's own checksums leave unguarded."""
    checksum = 0
    for path, array in datasets:
        checksum = zlib.crc32(f"{path} {','.join(map(str, array.shape))}\n".encode(), checksum)
        values = np.ravel(array[()])  # a string without its closing NUL, as h5py reads it
        checksum = zlib.crc32(values.view(np.uint8).data, checksum)
    return checksum


def _verify(file: h5py.File, datasets: dict[str, np.ndarray]) -> None:
    contents.check_version(int(file.attrs.get(_VERSION, 0)))
    if _CHECKSUM in file.attrs:
        require(
            file.attrs[_CHECKSUM] == _checksum(datasets.items()),
            "is damaged: its checksum does not match "
            f'(after editing it on purpose, delete the attribute "{_CHECKSUM}")',
        )


def _decode_state(datasets: dict[str, np.ndarray]) -> SolverState:
    count = sum(path.startswith("history/") for path in datasets)
    return SolverState(
        int(datasets["iter"].item()),
        int(datasets["current_step"].item()),
        os.fsdecode(datasets["learned_net"].item()) if "learned_net" in datasets else "",
        [datasets[f"history/{index}"] for index in range(count)],
        Resume.from_json(datasets[_RESUME].item()) if _RESUME in datasets else None,
    )


def _decode_weights(datasets: dict[str, np.ndarray], *, is_edited: bool) -> Weights:
    # Other writers store a layer named "a/b" as nested groups, which gives the same path.
    blobs: dict[str, dict[int, np.ndarray]] = {}
    for path, array in datasets.items():
        root, _, rest = path.partition("/")
        group, _, index = rest.rpartition("/")
        if root in (_DATA, _ENCODED_DATA) and group and index.isdecimal():
            require(array.dtype.kind in "fiu", f"{path} does not hold numbers")
            blobs.setdefault(group, {})[int(index)] = array
    if _LAYERS in datasets:
        layers = dict(json.loads(datasets[_LAYERS].item()))
    else:
        require(blobs, "is an HDF5 file with no Caffe weights or solver state")
        layers = {}
    layers |= {group: group for group in blobs if group not in layers}
    decoded = [LayerWeights(name, blobs.get(group, {})) for group, name in layers.items()]
    return Weights("", decoded, in_order=_LAYERS in datasets, is_edited=is_edited)
