"""Weights, solver state and single blobs as binary protobuf."""

import math
import os
import zlib
from typing import TypeVar

import numpy as np
from google.protobuf.message import DecodeError, Message

from mpicaffe.errors import UserError, format_shape, located, require
from mpicaffe.formats import contents, wire
from mpicaffe.formats.contents import LayerWeights, Resume, SolverState, Weights
from mpicaffe.formats.files import read_bytes, reading
from mpicaffe.formats.saved_schema import SavedBlob, SavedLayer, SavedNet, SavedState, Seal
from mpicaffe.formats.schema import LayerParameter

M = TypeVar("M", bound=Message)

SIZE_LIMIT = 2**31 - 2**20  # protobuf's 2 GiB, less room for names and shapes
_RAW_TYPES = {0: "<f8", 1: "<f4", 2: "<f2"}
_HEADER = Seal(version=contents.FIRST_FORMAT).SerializeToString()
_FIELD_SIZE = len(_HEADER)  # both of Seal's fields: a tag and four bytes


def read(path: str) -> Weights | SolverState:
    """The content of a .caffemodel or a .solverstate, told apart by the fields it has."""
    content = read_bytes(path)
    with located(path):
        _verify(content)
        state = _try_parse(SavedState, content)
        starts_with_integer = state is not None and state.HasField("iter")
        if state is not None and starts_with_integer and _is_state(state):
            return _decode_state(state)
        net = None if starts_with_integer else _try_parse(SavedNet, content)
        if net is None or not (net.layer or net.layers):
            raise UserError("is not a Caffe weights or solver state file, or is damaged")
        return _decode_weights(net)


def read_resume(path: str) -> Resume | None:
    with reading(path), located(path), open(path, "rb") as file:
        fields = wire.read_without(file, SavedState.HISTORY_FIELD_NUMBER)
        state = None if fields is None else _try_parse(SavedState, fields)
        seal = None if fields is None else _try_parse(Seal, fields)
        is_closed = seal and seal.HasField("version") == seal.HasField("checksum")
        if not (state and state.HasField("iter") and seal and is_closed):
            raise UserError("is damaged or cut short")
        contents.check_version(seal.version)
        return _decode_state(state).resume


def read_checksum(path: str) -> int | None:
    with reading(path), located(path), open(path, "rb") as file:
        if _version(file.read(_FIELD_SIZE)) is None:
            return None
        file.seek(-_FIELD_SIZE, os.SEEK_END)
        trailer = _try_parse(Seal, file.read())
        return trailer.checksum if trailer and trailer.HasField("checksum") else None


def read_definitions(path: str) -> list[LayerParameter]:
    """The layers of the net that saved these weights, without their blobs. The forks' field
    numbers clash, so trust only the options of the types that are Caffe's.
    """
    net = _try_parse(SavedNet, read_bytes(path)) or SavedNet()
    for layer in net.layer:
        layer.ClearField("blobs")
    layers = (_try_parse(LayerParameter, layer.SerializeToString()) for layer in net.layer)
    return [layer for layer in layers if layer is not None]


def read_blob(path: str) -> np.ndarray:
    content = read_bytes(path)
    with located(path):
        return decode_blob(content)


def decode_blob(content: bytes) -> np.ndarray:
    blob = _try_parse(SavedBlob, content)
    if blob is None or not (blob.data or blob.double_data or blob.raw_data):
        raise UserError("is not a binary BlobProto")
    return _decode_array(blob)


def write_weights(path: str, weights: Weights) -> None:
    pieces: list[wire.Piece] = [SavedNet(name=weights.net_name.encode()).SerializeToString()]
    for layer in weights.layers:
        saved = SavedLayer.FromString(layer.definition)
        saved.name = layer.name.encode()
        saved.ClearField("blobs")
        fields: list[wire.Piece] = [saved.SerializeToString()]
        for index, array in layer.blobs.items():
            blob = _encode_array(array, layer.diffs.get(index))
            fields += wire.field(SavedLayer.BLOBS_FIELD_NUMBER, blob)
        pieces += wire.field(SavedNet.LAYER_FIELD_NUMBER, fields)
    _write_sealed(path, pieces)


def write_state(path: str, state: SolverState) -> None:
    saved = SavedState(
        iter=state.iteration,
        learned_net=os.fsencode(state.weights_path),
        current_step=state.current_step,
        resume=state.resume.to_json() if state.resume else None,
    )
    pieces: list[wire.Piece] = [saved.SerializeToString()]
    for array in state.history:
        pieces += wire.field(SavedState.HISTORY_FIELD_NUMBER, _encode_array(array, None))
    _write_sealed(path, pieces)


def _write_sealed(path: str, pieces: list[wire.Piece]) -> None:
    require(
        sum(map(len, pieces)) < 2**31 - 2 * _FIELD_SIZE,
        "the file would exceed the 2 GiB of binary protobuf; use HDF5",
    )
    checksum = 0
    with open(path, "wb") as file:
        for piece in (_HEADER, *pieces):
            file.write(piece)
            checksum = zlib.crc32(piece, checksum)
        file.write(Seal(checksum=checksum).SerializeToString())


def _version(content: bytes) -> int | None:
    """None if Caffe wrote the file."""
    header = _try_parse(Seal, content[:_FIELD_SIZE])
    return header.version if header and header.HasField("version") else None


def _verify(content: bytes) -> None:
    if (version := _version(content)) is None:
        return
    trailer = Seal(checksum=zlib.crc32(memoryview(content)[:-_FIELD_SIZE])).SerializeToString()
    require(content.endswith(trailer), "is damaged or cut short: its checksum does not match")
    contents.check_version(version)


def _try_parse(message_type: type[M], content: bytes) -> M | None:
    try:
        return message_type.FromString(content)
    except DecodeError:
        return None


def _is_state(saved: SavedState) -> bool:
    """Many other files, such as ONNX models and mean images, also start with an integer."""
    has_history = any(blob.data or blob.double_data or blob.raw_data for blob in saved.history)
    has_names = saved.HasField("learned_net") and saved.HasField("current_step")
    return has_history or has_names


def _decode_state(saved: SavedState) -> SolverState:
    return SolverState(
        saved.iter,
        saved.current_step,
        os.fsdecode(saved.learned_net),
        [_decode_array(blob) for blob in saved.history],
        Resume.from_json(saved.resume) if saved.HasField("resume") else None,
    )


def _decode_weights(net: SavedNet) -> Weights:
    old = [v1.layer if v1.HasField("layer") else v1 for v1 in net.layers]
    layers = [SavedLayer(name=layer.name, blobs=layer.blobs) for layer in old] or net.layer
    decoded = []
    for layer in layers:
        name = layer.name.decode(errors="replace")
        with located(f'layer "{name}"'):
            decoded.append(LayerWeights(name, dict(enumerate(map(_decode_array, layer.blobs)))))
    return Weights(net.name.decode(errors="replace"), decoded)


def _decode_array(blob: SavedBlob) -> np.ndarray:
    legacy = any(blob.HasField(axis) for axis in ("num", "channels", "height", "width"))
    shape = (blob.num, blob.channels, blob.height, blob.width) if legacy else tuple(blob.shape.dim)
    dtype = np.dtype("<f8" if blob.double_data else "<f4")
    raw = b"".join(blob.double_data or blob.data)
    if blob.raw_data and not raw:
        require(blob.raw_data_type in _RAW_TYPES, "a blob's raw_data is not floating-point")
        dtype, raw = np.dtype(_RAW_TYPES[blob.raw_data_type]), blob.raw_data
    require(
        min(shape, default=0) >= 0 and len(raw) == math.prod(shape) * dtype.itemsize,
        f"a blob of shape {format_shape(shape)} holds {len(raw) // dtype.itemsize} values",
    )
    require(len(shape) <= 32, f"a blob has {len(shape)} axes")
    array = np.frombuffer(raw, dtype).reshape(shape)
    return array.astype(np.promote_types(dtype, np.float32), copy=False)


def _encode_array(array: np.ndarray, diff: np.ndarray | None) -> list[wire.Piece]:
    blob = SavedBlob()
    blob.shape.dim.extend(array.shape)
    pieces: list[wire.Piece] = [blob.SerializeToString()]
    stored, kind = ("<f8", "double_") if array.dtype == np.float64 else ("<f4", "")
    for name, values in (("data", array), ("diff", diff)):
        if values is not None:
            number = SavedBlob.DESCRIPTOR.fields_by_name[kind + name].number
            pieces += wire.field(number, [np.asarray(values, stored).ravel().view(np.uint8).data])
    return pieces
