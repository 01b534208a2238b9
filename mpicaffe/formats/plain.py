"""Plain Python data as JSON: numbers, strings, containers, arrays and random generators.

Unlike a pickle, it names no class but those listed here, so reading it runs no code.
"""

import base64
import io
import mmap
import random
import zlib
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from mpicaffe.errors import UserError

GENERATORS = (random.Random, np.random.RandomState, np.random.Generator)
_JSON_TYPES = {type(None), bool, int, float, str}
_PATH = type(Path())
_SCALARS = _JSON_TYPES | {complex, bytes, bytearray, range, _PATH}
_COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_MAPPINGS = {kind.__name__: kind for kind in (dict, OrderedDict, Counter)}
_FACTORIES = {kind.__name__: kind for kind in (int, float, str, list, set, dict)}
_BIT_GENERATORS = {
    name: getattr(np.random, name) for name in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
}
_LARGEST_MAPPED = 64 << 20  # bytes
_PIECE = 1 << 20  # elements that a digest copies at a time


class NotPlain(Exception):
    pass


def digest(value: Any) -> tuple[int, int]:
    """A checksum, the same in every process, and the rough size in bytes."""
    if type(value) in _SCALARS:
        text = repr(value).encode()
        return zlib.crc32(text), len(text)
    checksum = size = 0
    for piece in _pieces(value):
        checksum, size = zlib.crc32(piece, checksum), size + len(piece)
    return checksum, size


def encode(value: Any) -> Any:
    """A copy that `json` can write."""
    if type(value) in _JSON_TYPES:
        return value
    kind, content = _deconstruct(value)
    if isinstance(content, np.ndarray):
        return {kind: encode_array(content)}
    return {kind: [encode(part) for part in content]}


def decode(encoded: Any) -> Any:
    if not isinstance(encoded, dict):
        return encoded
    try:
        ((kind, content),) = encoded.items()
        if kind in ("array", "scalar"):
            return decode_array(content)[... if kind == "array" else ()]
        return _reconstruct(kind, [decode(part) for part in content])
    except (ValueError, TypeError, LookupError, EOFError):
        raise UserError("the saved state of a layer is damaged") from None


def encode_array(array: np.ndarray) -> str:
    file = io.BytesIO()
    np.save(file, array, allow_pickle=False)
    return base64.b64encode(file.getbuffer()).decode()


def decode_array(text: str) -> np.ndarray:
    return np.load(io.BytesIO(base64.b64decode(text)), allow_pickle=False)


def generator_state(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        return generator.getstate()
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return generator.bit_generator.state


def set_generator_state(generator: Any, state: Any) -> None:
    if isinstance(generator, random.Random):
        generator.setstate(state)
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    else:
        generator.bit_generator.state = state


def _pieces(value: Any) -> Iterator[bytes | memoryview]:
    if type(value) in _SCALARS:
        yield repr(value).encode()
        return
    kind, content = _deconstruct(value)
    if isinstance(content, np.ndarray):
        yield f"{kind} {content.dtype.str} {content.shape}".encode()
        rows = max(1, _PIECE * len(content) // content.size) if content.size > _PIECE else None
        for piece in np.split(content, range(rows, len(content), rows)) if rows else [content]:
            yield np.ascontiguousarray(piece).reshape(-1).view(np.uint8).data
    elif set(map(type, content)) <= _SCALARS:
        yield f"{kind} {content!r}".encode()
    else:
        yield f"{kind} {len(content)}".encode()
        for part in content:
            yield from _pieces(part)


def _deconstruct(value: Any) -> tuple[str, list[Any] | np.ndarray]:
    """Subclasses are not plain, since they could not be reconstructed."""
    kind, name = type(value), type(value).__name__
    if kind is np.ndarray or (kind is np.memmap and not _is_data_set(value)):
        if value.dtype == object:
            return "objects", [value.shape, *value.flat]
        if not value.dtype.hasobject:
            return "array", np.asarray(value)
    elif isinstance(value, np.generic):
        return "scalar", np.asarray(value)
    elif kind in (list, tuple):
        return name, list(value)
    elif kind in (set, frozenset):
        return name, sorted(value, key=repr)
    elif kind in _MAPPINGS.values():
        return name, [list(value), list(value.values())]
    elif kind is defaultdict and value.default_factory in _FACTORIES.values():
        return name, [value.default_factory.__name__, dict(value)]
    elif kind is deque:
        return name, [list(value), value.maxlen]
    elif kind in (bytes, bytearray):
        return name, [np.frombuffer(value, np.uint8)]
    elif kind is complex:
        return name, [value.real, value.imag]
    elif kind is range:
        return name, [value.start, value.stop, value.step]
    elif kind is _PATH:
        return "path", [str(value)]
    elif kind in GENERATORS:
        return name, [generator_state(value)]
    raise NotPlain(name)


def _is_data_set(mapped: np.memmap) -> bool:
    """Whether the array is a read-only or large file, which a snapshot should not copy."""
    is_file = mapped.mode == "r" and isinstance(mapped.base, mmap.mmap)
    return is_file or mapped.nbytes > _LARGEST_MAPPED


def _reconstruct(kind: str, parts: list[Any]) -> Any:
    if kind in _COLLECTIONS:
        return _COLLECTIONS[kind](parts)
    if kind in _MAPPINGS:
        return _MAPPINGS[kind](dict(zip(*parts, strict=True)))
    if kind == "defaultdict":
        return defaultdict(_FACTORIES[parts[0]], parts[1])
    if kind == "objects":
        return np.fromiter(parts[1:], object).reshape(parts[0])
    if kind in ("Random", "RandomState", "Generator"):
        (state,) = parts
        generator = random.Random()
        if kind != "Random":
            generator = getattr(np.random, kind)(_BIT_GENERATORS[state["bit_generator"]]())
        set_generator_state(generator, state)
        return generator
    simple: dict[str, Any] = {"deque": deque, "bytes": bytes, "bytearray": bytearray}
    simple |= {"complex": complex, "range": range, "path": Path}
    return simple[kind](*parts)
