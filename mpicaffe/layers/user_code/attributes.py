"""A user's layer as a table of the values in it: its own, its helpers', its class's and its
module's.
"""

import enum
import io
import linecache
import re
import sys
import sysconfig
import threading
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from types import FrameType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from mpicaffe.formats import plain

Path = tuple[str | int, ...]  # a root ("self", "module" or a class's name), then keys

_DEEPEST = 12
_MOST_KEYS = 64  # a dict with no more is a record of settings, whose entries change apart
_WORKER_MODULES = ("multiprocessing", "concurrent", "queue", "_queue", "subprocess", "socket")
_THREAD_MODULES = ("threading", "queue", "_queue", "concurrent.futures.thread")
_LEAVES = {type(None), bool, int, float, str}
_RECORDS = ("SimpleNamespace", "Namespace")
_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


class Kind(enum.Enum):
    PLAIN = enum.auto()  # can be saved
    HOLDER = enum.auto()  # an object or a container, whose contents have entries of their own
    FIXED = enum.auto()  # cannot be saved, but does no harm while it stays where it is
    STREAM = enum.auto()  # cannot be saved, and moves on unseen: an iterator, a worker, a queue


class Entry(NamedTuple):
    kind: Kind
    value: Any
    digest: int
    size: int = 0

    @property
    def is_sequence(self) -> bool:
        is_array = isinstance(self.value, np.ndarray) and self.value.ndim > 0
        return self.kind is Kind.PLAIN and (is_array or isinstance(self.value, list | tuple))

    @property
    def is_iterator(self) -> bool:
        """Whether it is a stream that keeps a place in the data, as a pool or a log does not."""
        kind: type = type(self.value)
        is_written = isinstance(self.value, io.IOBase) and self.value.writable()
        return self.kind is Kind.STREAM and _iterates(kind) and not is_written

    @property
    def has_threads(self) -> bool:
        bases = type(self.value).__mro__ if self.kind is Kind.STREAM else ()
        return any(b.__module__ in _THREAD_MODULES or b.__name__ == "Pool" for b in bases)

    def differs(self, other: "Entry | None") -> bool:
        return other is None or (self.kind, self.digest) != (other.kind, other.digest)


Table = dict[Path, Entry]


def describe(path: Path) -> str:
    return ".".join(map(str, path))


def is_ours(kind: type) -> bool:
    return kind.__module__.partition(".")[0] == "mpicaffe"


def survey(layer: object, hidden: Collection[str], outside: Collection[Path] | None) -> Table:
    """Holders come before their contents. `hidden` names the attributes that are ours.

    Of the class's and the module's variables, it has those that lead to `outside`, or else all.
    """
    wanted = {path[:2] for path in outside or ()}
    kind, table = type(layer), Table()
    walker = _Walker(table, kind.__module__.partition(".")[0], {id(layer)})
    roots: dict[str, Any] = {"self": layer}
    if outside is None or wanted:
        roots |= {base.__name__: base for base in kind.__mro__[:-1] if not is_ours(base)}
        if kind.__module__ != "__main__" and kind.__module__ in sys.modules:
            roots["module"] = sys.modules[kind.__module__]  # a script's variables are its own
    for root, owner in roots.items():
        table[root,] = Entry(Kind.HOLDER, owner, 0)
        for name, value in _contents(owner).items():
            if str(name).startswith("__") or (owner is layer and name in hidden):
                continue
            if not (owner is layer or outside is None or (root, name) in wanted):
                continue
            if owner is layer or not isinstance(value, type | ModuleType | FunctionType | property):
                walker.walk((root, name), value, is_foreign=False)
    return table


def follow(holder: Any, keys: Path) -> Any:
    """The value that `keys` lead to from `holder`, or None if there is none."""
    for key in keys:
        if isinstance(holder, list | tuple | deque):
            holder = holder[key] if isinstance(key, int) and key < len(holder) else None
        else:
            holder = (holder if isinstance(holder, dict) else _contents(holder)).get(key)
    return holder


def assign(holder: Any, key: str | int, value: Any) -> None:
    """Set an item or an attribute, without running the user's `__setattr__` or property."""
    if isinstance(holder, dict | list | deque):
        holder[key] = value  # type: ignore[index]
    elif isinstance(holder, type):
        type.__setattr__(holder, str(key), value)
    elif isinstance(slot := getattr(type(holder), str(key), None), MemberDescriptorType):
        slot.__set__(holder, value)
    elif isinstance(holder, FunctionType):
        _cells(holder)[str(key)].cell_contents = value
    else:
        vars(holder)[key] = value


def overwrite(target: Any, value: Any) -> bool:
    """Put `value` into the object `target`, which others may hold too, if it fits there."""
    if type(target) is not type(value) and not (isinstance(target, dict) and type(value) is dict):
        return False
    if isinstance(target, plain.GENERATORS):
        plain.set_generator_state(target, plain.generator_state(value))
    elif isinstance(target, np.ndarray):
        if (target.shape, target.dtype, target.flags.writeable) != (value.shape, value.dtype, True):
            return False
        target[...] = value
    elif isinstance(target, list | deque):
        target.clear()
        target.extend(value)
    elif isinstance(target, dict | set):
        target.clear()
        target.update(value)
    else:
        return False
    return True


@contextmanager
def noting_uses(layer: object, read: set[str], written: set[str]) -> Iterator[None]:
    """Add the attributes that the body uses to `read` or `written`, by what it does first."""
    kind, values = type(layer), vars(layer)
    before, inherited = dict(values), kind.__getattribute__
    own = vars(kind).get("__getattribute__")

    firsts: dict[str, set[str]] = {}

    def note(instance: object, name: str) -> Any:
        if instance is layer and name not in firsts:
            is_new = values.get(name) is not before.get(name) or _fills(sys._getframe(1), name)
            firsts[name] = written if is_new else read
        return inherited(instance, name)  # type: ignore[call-arg, arg-type]

    kind.__getattribute__ = note  # type: ignore[method-assign, assignment]
    try:
        yield
    finally:
        del kind.__getattribute__
        if own:
            kind.__getattribute__ = own  # type: ignore[method-assign]
        written.update(n for n in values.keys() - firsts if values[n] is not before.get(n))
        for name, names in firsts.items():
            names.add(name)


def _fills(frame: FrameType, name: str) -> bool:
    """Whether the running line replaces all of a buffer, as `self.diff[...] = a - b` does."""
    line = linecache.getline(frame.f_code.co_filename, frame.f_lineno)
    whole = rf"\s*self\.{name}(\[(\.\.\.|:)(, ?:)*\]\s*=(?!=)|\.fill\()"
    return len(re.findall(rf"\.{name}\b", line)) == 1 and bool(re.match(whole, line))


@dataclass
class _Walker:
    table: Table
    package: str  # the layer's, which may be installed among the libraries
    seen: set[int]

    def walk(self, path: Path, value: Any, *, is_foreign: bool) -> None:
        """Inside a library's object only generators and streams count: the rest may be caches."""
        if type(value) in _LEAVES or (type(value) is np.ndarray and not value.dtype.hasobject):
            if not is_foreign:  # a short cut, for data sets of many records
                self.table[path] = Entry(Kind.PLAIN, value, *plain.digest(value))
            return
        if self._is_stream(value):
            self.table[path] = Entry(Kind.STREAM, value, 0)
            return
        if isinstance(value, plain.GENERATORS) or not (is_foreign or _is_record(value)):
            with suppress(plain.NotPlain, RecursionError):
                self.table[path] = Entry(Kind.PLAIN, value, *plain.digest(value))
                return
        is_walked = id(value) not in self.seen and len(path) < _DEEPEST
        contents = _contents(value) if is_walked and _may_hold(value) else None
        if contents is None or (is_foreign and len(contents) > _MOST_KEYS):
            if not is_foreign:
                self.table[path] = _fixed(value)
            return
        self.seen.add(id(value))
        is_container, count = isinstance(value, dict | list | tuple | deque), len(self.table)
        outline = type(value).__qualname__, list(contents) if is_container else None
        self.table[path] = Entry(Kind.HOLDER, value, plain.digest(outline)[0])
        inside_foreign = is_foreign or self._is_foreign(value)
        for key, content in contents.items():
            self.walk((*path, key), content, is_foreign=inside_foreign)
        if inside_foreign and len(self.table) == count + 1:
            del self.table[path]
            if not is_foreign:
                self.table[path] = _fixed(value)

    def _is_stream(self, value: Any) -> bool:
        kind: type = type(value)
        if isinstance(value, io.IOBase):
            return not value.closed and value.seekable() and value.readable()
        return _is_worker(kind) or (_iterates(kind) and self._is_foreign(value))

    def _is_foreign(self, value: Any) -> bool:
        if isinstance(value, dict | list | tuple | deque) or type(value).__name__ in _RECORDS:
            return False
        module = (value if isinstance(value, FunctionType) else type(value)).__module__ or ""
        file = getattr(sys.modules.get(module), "__file__", None)
        is_library = file.startswith(_LIBRARIES) if file else module != "__main__"
        return is_library and module.partition(".")[0] != self.package


@cache
def _is_worker(kind: type) -> bool:
    packages = (base.__module__.partition(".")[0] for base in kind.__mro__)
    return issubclass(kind, threading.Thread) or any(name in _WORKER_MODULES for name in packages)


@cache
def _iterates(kind: type) -> bool:
    # `next` is an LMDB cursor's, and `grab` a video reader's.
    return any(hasattr(kind, name) for name in ("__next__", "next", "grab"))


def _fixed(value: Any) -> Entry:
    """A container that is not plain, as a masked array is not, still shows when it changes."""
    digest = id(value)
    with suppress(plain.NotPlain, RecursionError):
        if isinstance(value, dict):
            digest = plain.digest(dict(value))[0]
        elif isinstance(value, np.ndarray) and not isinstance(value, np.memmap):
            digest = plain.digest(np.asarray(value))[0]
    return Entry(Kind.FIXED, value, digest)


def _is_record(value: Any) -> bool:
    return type(value) is dict and 0 < len(value) <= _MOST_KEYS and _may_hold(value)


def _may_hold(value: Any) -> bool:
    if isinstance(value, dict):
        return all(type(key) in (str, int) for key in list(value))
    is_code = isinstance(value, type | ModuleType) or type(value).__module__ == "logging"
    return not (is_code or is_ours(type(value)) or isinstance(value, io.IOBase))


def _contents(value: Any) -> dict[str | int, Any]:
    if isinstance(value, dict):
        return dict(value)
    if isinstance(value, list | tuple | deque):
        return dict(enumerate(list(value)))
    contents: dict[str | int, Any] = {}
    if isinstance(value, FunctionType):
        for name, cell in _cells(value).items():
            with suppress(ValueError):  # an empty cell
                contents[name] = cell.cell_contents
        return contents
    kind: type = type(value)
    for name, slot in _slots(kind).items():
        with suppress(AttributeError):  # an empty slot
            contents[name] = slot.__get__(value)
    return contents | dict(getattr(value, "__dict__", {}))


@cache
def _slots(kind: type) -> dict[str, MemberDescriptorType]:
    members = (vars(base).items() for base in kind.__mro__ if "__slots__" in vars(base))
    return {
        name: s for found in members for name, s in found if isinstance(s, MemberDescriptorType)
    }


def _cells(function: FunctionType) -> dict[str, Any]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
