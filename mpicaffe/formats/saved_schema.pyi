# Generated from proto/saved.proto by `make schema`.
# mypy: ignore-errors
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class SavedShape(_message.Message):
    __slots__ = ("dim",)
    DIM_FIELD_NUMBER: _ClassVar[int]
    dim: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, dim: _Optional[_Iterable[int]] = ...) -> None: ...

class SavedBlob(_message.Message):
    __slots__ = ("num", "channels", "height", "width", "data", "diff", "shape", "double_data", "double_diff", "raw_data_type", "raw_data")
    NUM_FIELD_NUMBER: _ClassVar[int]
    CHANNELS_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    DIFF_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    DOUBLE_DATA_FIELD_NUMBER: _ClassVar[int]
    DOUBLE_DIFF_FIELD_NUMBER: _ClassVar[int]
    RAW_DATA_TYPE_FIELD_NUMBER: _ClassVar[int]
    RAW_DATA_FIELD_NUMBER: _ClassVar[int]
    num: int
    channels: int
    height: int
    width: int
    data: _containers.RepeatedScalarFieldContainer[bytes]
    diff: _containers.RepeatedScalarFieldContainer[bytes]
    shape: SavedShape
    double_data: _containers.RepeatedScalarFieldContainer[bytes]
    double_diff: _containers.RepeatedScalarFieldContainer[bytes]
    raw_data_type: int
    raw_data: bytes
    def __init__(self, num: _Optional[int] = ..., channels: _Optional[int] = ..., height: _Optional[int] = ..., width: _Optional[int] = ..., data: _Optional[_Iterable[bytes]] = ..., diff: _Optional[_Iterable[bytes]] = ..., shape: _Optional[_Union[SavedShape, _Mapping]] = ..., double_data: _Optional[_Iterable[bytes]] = ..., double_diff: _Optional[_Iterable[bytes]] = ..., raw_data_type: _Optional[int] = ..., raw_data: _Optional[bytes] = ...) -> None: ...

class SavedLayer(_message.Message):
    __slots__ = ("name", "blobs")
    NAME_FIELD_NUMBER: _ClassVar[int]
    BLOBS_FIELD_NUMBER: _ClassVar[int]
    name: bytes
    blobs: _containers.RepeatedCompositeFieldContainer[SavedBlob]
    def __init__(self, name: _Optional[bytes] = ..., blobs: _Optional[_Iterable[_Union[SavedBlob, _Mapping]]] = ...) -> None: ...

class SavedV0Layer(_message.Message):
    __slots__ = ("name", "blobs")
    NAME_FIELD_NUMBER: _ClassVar[int]
    BLOBS_FIELD_NUMBER: _ClassVar[int]
    name: bytes
    blobs: _containers.RepeatedCompositeFieldContainer[SavedBlob]
    def __init__(self, name: _Optional[bytes] = ..., blobs: _Optional[_Iterable[_Union[SavedBlob, _Mapping]]] = ...) -> None: ...

class SavedV1Layer(_message.Message):
    __slots__ = ("layer", "name", "blobs")
    LAYER_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    BLOBS_FIELD_NUMBER: _ClassVar[int]
    layer: SavedV0Layer
    name: bytes
    blobs: _containers.RepeatedCompositeFieldContainer[SavedBlob]
    def __init__(self, layer: _Optional[_Union[SavedV0Layer, _Mapping]] = ..., name: _Optional[bytes] = ..., blobs: _Optional[_Iterable[_Union[SavedBlob, _Mapping]]] = ...) -> None: ...

class SavedNet(_message.Message):
    __slots__ = ("name", "layers", "layer")
    NAME_FIELD_NUMBER: _ClassVar[int]
    LAYERS_FIELD_NUMBER: _ClassVar[int]
    LAYER_FIELD_NUMBER: _ClassVar[int]
    name: bytes
    layers: _containers.RepeatedCompositeFieldContainer[SavedV1Layer]
    layer: _containers.RepeatedCompositeFieldContainer[SavedLayer]
    def __init__(self, name: _Optional[bytes] = ..., layers: _Optional[_Iterable[_Union[SavedV1Layer, _Mapping]]] = ..., layer: _Optional[_Iterable[_Union[SavedLayer, _Mapping]]] = ...) -> None: ...

class SavedState(_message.Message):
    __slots__ = ("iter", "learned_net", "history", "current_step", "resume")
    ITER_FIELD_NUMBER: _ClassVar[int]
    LEARNED_NET_FIELD_NUMBER: _ClassVar[int]
    HISTORY_FIELD_NUMBER: _ClassVar[int]
    CURRENT_STEP_FIELD_NUMBER: _ClassVar[int]
    RESUME_FIELD_NUMBER: _ClassVar[int]
    iter: int
    learned_net: bytes
    history: _containers.RepeatedCompositeFieldContainer[SavedBlob]
    current_step: int
    resume: str
    def __init__(self, iter: _Optional[int] = ..., learned_net: _Optional[bytes] = ..., history: _Optional[_Iterable[_Union[SavedBlob, _Mapping]]] = ..., current_step: _Optional[int] = ..., resume: _Optional[str] = ...) -> None: ...

class Seal(_message.Message):
    __slots__ = ("version", "checksum")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    CHECKSUM_FIELD_NUMBER: _ClassVar[int]
    version: int
    checksum: int
    def __init__(self, version: _Optional[int] = ..., checksum: _Optional[int] = ...) -> None: ...
