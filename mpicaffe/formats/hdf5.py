"""Weights and solver state in Caffe's HDF5 layout. See docs/snapshots.md."""

import io
import json
import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from urllib.parse import quote

import h5py
import numpy as np

from mpicaffe.errors import UserError, located, require
from mpicaffe.formats import contents
from mpicaffe.formats.contents import LayerWeights, Resume, SolverState, Weights

SIGNATURE = b"\x89HDF\r\n\x1a\n"
_VERSION = "mpicaffe_format"
_CHECKSUM = "mpicaffe_checksum"
_LAYERS = "mpicaffe_layers"
_RESUME = "mpicaffe_resume"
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


def write_weights(path: str, weights: Weights) -> None:
    # Layers with parameters get the first claim on a name.
    layers = sorted(weights.layers, key=lambda layer: not layer.blobs)
    groups = group_names(layer.name for layer in layers)
    with _creating(path) as file:
        data = file.create_group("data")
        for group, layer in zip(groups, layers, strict=True):
            owned = {i: blob for i, blob in layer.blobs.items() if i not in layer.borrowed}
            _write_arrays(data.create_group(group), owned)
        if any(layer.diffs for layer in layers):
            for group, layer in zip(groups, layers, strict=True):
                _write_arrays(file.create_group(f"diff/{group}"), layer.diffs)
        index = [[group, layer.name] for group, layer in zip(groups, layers, strict=True)]
        _write_text(file, _LAYERS, json.dumps(index).encode())


def write_state(path: str, state: SolverState) -> None:
    with _creating(path) as file:
        for name, value in (("iter", state.iteration), ("current_step", state.current_step)):
            file.create_dataset(name, data=np.array([value], np.int32), fletcher32=True)
        _write_text(file, "learned_net", os.fsencode(state.weights_path))
        _write_arrays(file.create_group("history"), dict(enumerate(state.history)))
        if state.resume:
            _write_text(file, _RESUME, state.resume.to_json().encode())


def read(path: str) -> Weights | SolverState:
    with located(path):
        try:
            with h5py.File(path, "r", locking=False) as file:
                datasets = dict(_datasets(file))
                _verify(file, datasets)
            return _decode_state(datasets) if "iter" in datasets else _decode_weights(datasets)
        except (OSError, RuntimeError, KeyError, ValueError, TypeError, MemoryError) as error:
            raise UserError(f"is damaged or cut short: {error}") from None


@contextmanager
def _creating(path: str) -> Iterator[h5py.File]:
    # Built in memory, because the HDF5 library can crash after a write to a full disk.
    image = io.BytesIO()
    with h5py.File(image, "w", libver="earliest") as file:
        yield file
        file.attrs[_VERSION] = np.int32(contents.FORMAT_VERSION)
        file.attrs[_CHECKSUM] = np.uint32(_checksum(_datasets(file)))
    with open(path, "wb") as target:
        target.write(image.getbuffer())


def _write_arrays(group: h5py.Group, arrays: dict[int, np.ndarray]) -> None:
    for index, array in arrays.items():
        if array.ndim and array.size:  # only chunked datasets can carry a checksum
            pieces = -(-array.nbytes // _CHUNK_BYTES)
            chunks = (-(-len(array) // pieces), *array.shape[1:])
            group.create_dataset(str(index), data=array, chunks=chunks, fletcher32=True)
        else:
            group.create_dataset(str(index), data=array)


def _write_text(file: h5py.File, name: str, text: bytes) -> None:
    # Caffe reads only fixed-length strings, and relies on the closing NUL.
    file.create_dataset(name, data=np.array(text, dtype=f"S{len(text) + 1}"))


def _datasets(group: h5py.Group, prefix: str = "") -> Iterator[tuple[str, np.ndarray]]:
    """Every dataset by its path, in name order, without ever leaving the file."""
    for name in sorted(group):
        path = prefix + name
        require(isinstance(group.get(name, getlink=True), h5py.HardLink), f"{path} is a link")
        item = group[name]
        if isinstance(item, h5py.Group):
            yield from _datasets(item, path + "/")
        elif isinstance(item, h5py.Dataset):
            require(not (item.external or item.is_virtual), f"{path} is stored in another file")
            yield path, np.asarray(item[()])


def _checksum(datasets: Iterable[tuple[str, np.ndarray]]) -> int:
    """Covers names, shapes and types too, which HDF5's own checksums leave unguarded."""
    checksum = 0
    for path, array in datasets:
        checksum = zlib.crc32(f"{path} {','.join(map(str, array.shape))}\n".encode(), checksum)
        checksum = zlib.crc32(array.reshape(-1).view(np.uint8).data, checksum)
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


def _decode_weights(datasets: dict[str, np.ndarray]) -> Weights:
    # Other writers store a layer named "a/b" as nested groups, which gives the same path.
    blobs: dict[str, dict[int, np.ndarray]] = {}
    for path, array in datasets.items():
        group, _, index = path.rpartition("/")
        if group.startswith("data/") and index.isdecimal():
            require(array.dtype.kind in "fiu", f"{path} does not hold numbers")
            blobs.setdefault(group.removeprefix("data/"), {})[int(index)] = array
    if _LAYERS in datasets:
        layers = dict(json.loads(datasets[_LAYERS].item()))
    else:
        require(blobs, "is an HDF5 file with no Caffe weights or solver state")
        layers = {}
    layers |= {group: group for group in blobs if group not in layers}
    decoded = [LayerWeights(name, blobs.get(group, {})) for group, name in layers.items()]
    return Weights("", decoded, in_order=_LAYERS in datasets)
