"""Arrays to and from Caffe's messages, and images."""

from collections.abc import Iterable

import numpy as np

from mpicaffe.proto import caffe_pb2
from mpicaffe.pycaffe.images import flip_image, load_image, oversample, resize_image
from mpicaffe.pycaffe.transformer import Transformer

__all__ = [
    "Transformer",
    "array_to_blobproto",
    "array_to_datum",
    "arraylist_to_blobprotovector_str",
    "blobproto_to_array",
    "blobprotovector_str_to_arraylist",
    "caffe_pb2",
    "datum_to_array",
    "flip_image",
    "load_image",
    "oversample",
    "resize_image",
]

_OLD_AXES = ("num", "channels", "height", "width")


def blobproto_to_array(blob: caffe_pb2.BlobProto, return_diff: bool = False) -> np.ndarray:
    """The values, or the gradient, in float64."""
    values = (blob.diff or blob.double_diff) if return_diff else (blob.data or blob.double_data)
    is_old = any(field.name in _OLD_AXES for field, _ in blob.ListFields())
    shape = [getattr(blob, axis) for axis in _OLD_AXES] if is_old else list(blob.shape.dim)
    return np.fromiter(values, float, len(values)).reshape(shape)


def array_to_blobproto(arr: np.ndarray, diff: np.ndarray | None = None) -> caffe_pb2.BlobProto:
    blob = caffe_pb2.BlobProto(data=_floats(arr), diff=None if diff is None else _floats(diff))
    blob.shape.dim.extend(arr.shape)
    return blob


def arraylist_to_blobprotovector_str(arraylist: Iterable[np.ndarray]) -> bytes:
    return caffe_pb2.BlobProtoVector(blobs=map(array_to_blobproto, arraylist)).SerializeToString()


def blobprotovector_str_to_arraylist(str: bytes) -> list[np.ndarray]:
    return list(map(blobproto_to_array, caffe_pb2.BlobProtoVector.FromString(str).blobs))


def array_to_datum(arr: np.ndarray, label: int | None = None) -> caffe_pb2.Datum:
    """Channels x rows x columns, stored as bytes if they are uint8, and otherwise as floats."""
    if arr.ndim != 3:
        raise ValueError(f"a Datum holds channels x rows x columns, not the shape {arr.shape}")
    channels, height, width = arr.shape
    datum = caffe_pb2.Datum(channels=channels, height=height, width=width, label=label)
    if arr.dtype == np.uint8:
        datum.data = arr.tobytes()
    else:
        datum.float_data.extend(_floats(arr))
    return datum


def datum_to_array(datum: caffe_pb2.Datum) -> np.ndarray:
    if datum.encoded:
        raise ValueError("the Datum holds an image file: pass load_image a BytesIO of its data")
    if datum.data:
        values = np.frombuffer(bytearray(datum.data), np.uint8)
    else:
        values = np.fromiter(datum.float_data, float, len(datum.float_data))
    return values.reshape(datum.channels, datum.height, datum.width)


def _floats(array: np.ndarray) -> list[float]:
    return array.astype(float).ravel().tolist()
