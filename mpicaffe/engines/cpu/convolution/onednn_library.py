"""A small ctypes binding to the C interface of oneDNN 3."""

import ctypes
import functools
import weakref
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p
from importlib import metadata
from typing import Any

import numpy as np

from mpicaffe.engines.cpu.scratch import scratch
from mpicaffe.log import log

_LIBRARY = "libdnnl.so.3"
_CPU = _IN_ORDER = _ANY_FORMAT = _USER_SCRATCHPAD = 1
_FLOAT32 = 3
_QUERY_IMPLEMENTATION, _QUERY_SCRATCHPAD = 8, 136
# oneDNN's ReLU turns NaN into 0. Its hardswish, x * clip(alpha * x + beta, 0, 1), does not, and
# with this alpha it is a ReLU for all but denormal numbers.
_RELU = 0x34, c_float(3.4e38), c_float(0)
_ARG_FROM, _ARG_TO, _ARG_SCRATCHPAD = 1, 17, 80
_BYTE = np.dtype(np.uint8)


class OneDnnError(RuntimeError):
    pass


class _Argument(ctypes.Structure):
    _fields_ = (("role", c_int), ("memory", c_void_p))


def dims(values: Sequence[int]) -> Any:
    return (c_int64 * 12)(*values)


class Library:
    def __init__(self, path: str) -> None:
        self._native = ctypes.CDLL(path)
        self._native.dnnl_memory_desc_get_size.restype = c_size_t
        self._native.dnnl_primitive_desc_query_md.restype = c_void_p
        self.engine = self.create("engine", "create", _CPU, c_size_t(0))
        self.stream = self.create("stream", "create", self.engine, _IN_ORDER)

    def call(self, name: str, *arguments: Any) -> None:
        status = getattr(self._native, "dnnl_" + name)(*arguments)
        if status:
            raise OneDnnError(f"dnnl_{name} failed with status {status}")

    def create(self, kind: str, how: str, *arguments: Any, variety: str = "") -> c_void_p:
        """A handle from dnnl_[<variety>_]<kind>_<how>, destroyed with its Python object."""
        handle = c_void_p()
        self.call("_".join(filter(None, (variety, kind, how))), byref(handle), *arguments)
        destroy = getattr(self._native, f"dnnl_{kind}_destroy")
        weakref.finalize(handle, destroy, c_void_p(handle.value)).atexit = False
        return handle

    def strided(self, shape: Sequence[int], strides: Sequence[int]) -> c_void_p:
        arguments = (len(shape), dims(shape), _FLOAT32, dims(strides))
        return self.create("memory_desc", "create_with_strides", *arguments)

    def any_format(self, shape: Sequence[int]) -> c_void_p:
        arguments = (len(shape), dims(shape), _FLOAT32, _ANY_FORMAT)
        return self.create("memory_desc", "create_with_tag", *arguments)

    def attributes(self, *, relu: bool = False) -> c_void_p:
        attributes = self.create("primitive_attr", "create")
        self.call("primitive_attr_set_scratchpad_mode", attributes, _USER_SCRATCHPAD)
        if relu:
            after = self.create("post_ops", "create")
            self.call("post_ops_append_eltwise", after, *_RELU)
            self.call("primitive_attr_set_post_ops", attributes, after)
        return attributes

    def query(self, description: c_void_p, what: int) -> c_void_p:
        """The memory format that a primitive chose, valid as long as its description."""
        return c_void_p(self._native.dnnl_primitive_desc_query_md(description, what, 0))

    def implementation(self, description: c_void_p) -> str:
        name = c_char_p()
        self.call("primitive_desc_query", description, _QUERY_IMPLEMENTATION, 0, byref(name))
        return (name.value or b"").decode()

    def size(self, memory_format: c_void_p) -> int:
        return self._native.dnnl_memory_desc_get_size(memory_format)

    def reorder(self, source: c_void_p, target: c_void_p) -> "Primitive":
        arguments = (source, self.engine, target, self.engine, self.attributes())
        description = self.create("primitive_desc", "create", *arguments, variety="reorder")
        return Primitive(self, description, {_ARG_FROM: source, _ARG_TO: target})


class Primitive:
    """Called with one array for each role in `formats`, in that order."""

    def __init__(self, library: Library, description: c_void_p, formats: dict[int, Any]) -> None:
        self._library = library
        self._description = description
        self._handle = library.create("primitive", "create", description)
        scratchpad = library.query(description, _QUERY_SCRATCHPAD)
        self._scratch_size = library.size(scratchpad)
        formats = formats | {_ARG_SCRATCHPAD: scratchpad}
        self._memories = [
            library.create("memory", "create", memory_format, library.engine, None)
            for memory_format in formats.values()
        ]
        self._arguments = (_Argument * len(formats))(*map(_Argument, formats, self._memories))

    def __call__(self, *arrays: np.ndarray) -> None:
        arrays += (scratch("onednn", self._scratch_size, _BYTE),)
        library = self._library
        for memory, array in zip(self._memories, arrays, strict=True):
            library.call("memory_set_data_handle", memory, c_void_p(array.ctypes.data))
        count = len(self._arguments)
        library.call("primitive_execute", self._handle, library.stream, count, self._arguments)


@functools.cache
def load() -> Library | None:
    """The wheel's library, or the system's, or None."""
    try:
        files = metadata.files("onednn-cpu-gomp") or []
    except metadata.PackageNotFoundError:
        files = []
    installed = [str(file.locate()) for file in files if file.name == _LIBRARY]
    for path in [*installed, _LIBRARY]:
        try:
            return Library(path)
        except (OSError, OneDnnError) as error:
            if path in installed:
                log.warning("oneDNN cannot be loaded, so training may be slower: %s", error)
    return None
