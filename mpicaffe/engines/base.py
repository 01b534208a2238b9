"""What every engine offers."""

from __future__ import annotations

import math
import pkgutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Generic, Literal, NamedTuple, TypeVar, cast

import numpy as np
from threadpoolctl import threadpool_limits

from mpicaffe.engines.layout import Format, Layout, Shape, aligned_zeros
from mpicaffe.errors import UserError

_PIECE = 1 << 16  # elements that fit in cache

S = TypeVar("S")
Op_co = TypeVar("Op_co", covariant=True)
Kind = Literal["reference", "cpu", "cuda"]
Factory = Callable[[Any, Any], Any]  # makes an operation from a spec and an engine, like its class
Condition = Callable[[Any, Any], bool]  # on a spec and an engine

_IMPLEMENTATIONS: dict[tuple[type, Kind], list[tuple[Factory | str, Condition | None]]] = {}


class Spec(Generic[Op_co]):
    """A frozen description of one hot operation; the parameter is what `prepare` returns."""

    @classmethod
    def register(cls, kind: Kind, factory: Factory | str, *, when: Condition | None = None) -> None:
        """Have that kind of engine use `factory`, for all specs or those that `when` accepts.

        The latest registration is tried first. A factory given as "module:name" is imported on
        first use, so that code which runs no kernel does not load numba.
        """
        _IMPLEMENTATIONS.setdefault((cls, kind), []).insert(0, (factory, when))


class Operation(Generic[S]):
    """A prepared spec. It belongs to one layer, and may keep state from forward to backward.

    Activations and their gradients arrive in `layout`, parameters in C order.
    Results overwrite their arrays.
    """

    name = "reference"
    layout = Layout.C_ORDER

    def __init__(self, spec: S, engine: Engine) -> None:
        self.spec = spec
        self.engine = engine

    @cached_property
    def format(self) -> Format:
        """`layout`, with the dtype that it is fastest in. That may be 16-bit, so only a caller
        that leaves all arithmetic on the arrays to operations may ask for it.
        """
        return Format(self.layout)

    def format_for(self, given: Format) -> Format:
        """For an operation that takes any layout: `given`, but in 16 bits only if it can."""
        return Format(given.layout) if self.format.dtype is None else given


class ErrorTemplate(NamedTuple):
    """A message with a gap for the wrong value, which only the engine sees."""

    before: str
    after: str
    place: str  # where it arose, since a GPU raises it later, from some other call


class Uploader:
    """Takes one batch after another from the prefetch thread to the engine, reusing its memory."""

    def send(self, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
        """On the prefetch thread: NumPy arrays as the engine's, which may be the same arrays."""
        return arrays

    def release(self) -> None:
        """On the computing thread, after its last use of what was sent."""


class Engine:
    """As it stands, the reference engine: NumPy, and every operation in plain array code."""

    name = "reference"
    kind: Kind = "reference"
    on_device = False  # whether its arrays lie on a device, which the host runs ahead of
    is_mirrored = False  # whether a user has ever been given a host copy of an array
    memory: int | None = None  # the device's, in bytes
    xp: Any = np  # the array module
    fuses = False  # whether nets should merge chains of layers into single steps

    def __init__(self, dtype: np.dtype, threads: int) -> None:
        self.dtype = dtype
        self.precision: str = dtype.name  # on a GPU, activations may have fewer bits than `dtype`
        self.threads = threads
        threadpool_limits(threads)

    def prepare(self, spec: Spec[Op_co]) -> Op_co:
        """This engine's own implementation if it has one that fits, or else the reference."""
        for kind in (self.kind, "reference"):
            for factory, when in _IMPLEMENTATIONS.get((type(spec), kind), []):
                if when is None or when(spec, self):
                    make = pkgutil.resolve_name(factory) if isinstance(factory, str) else factory
                    return cast(Op_co, make(spec, self))
        raise NotImplementedError(f"the {self.name} engine has no implementation of {spec}")

    def zeros(self, count: int, dtype: Any = None) -> np.ndarray:
        return aligned_zeros(count, np.dtype(dtype or self.dtype))

    def host_array(self, shape: Shape, dtype: Any) -> np.ndarray:
        """A reusable NumPy array that is quick to pass to `from_host`."""
        return np.empty(shape, dtype)

    def from_host(self, array: np.ndarray) -> np.ndarray:
        """A NumPy array as one of the engine's, to be read only. It may be the same array."""
        return array

    def to_host(self, array: np.ndarray) -> np.ndarray:
        """One of the engine's arrays as NumPy's, to be read only. It may be the same array."""
        return array

    @contextmanager
    def filling(self, array: np.ndarray) -> Iterator[np.ndarray]:
        """Yield a NumPy array, whose every element the caller sets, to become `array`'s values."""
        yield array

    @contextmanager
    def editing(self, *arrays: np.ndarray) -> Iterator[Sequence[np.ndarray]]:
        """Yield the arrays as NumPy's, for a user's code to read and change."""
        yield arrays

    def upload(self, host: np.ndarray, target: np.ndarray) -> None:
        """Set one of the engine's arrays to a NumPy array of its shape and type."""
        target[...] = host

    def uploader(self) -> Uploader:
        return Uploader()

    def refuse(self, wrong: np.ndarray, values: np.ndarray, template: ErrorTemplate) -> None:
        """Raise a UserError that quotes one of `values` where `wrong` is true, if there is one.

        A device raises it only when the host next waits for it.
        """
        if wrong.any():
            raise UserError(f"{template.before}{float(values[wrong][0]):g}{template.after}")

    def activate(self) -> None:
        """Send this thread's work to the engine's device."""

    def synchronize(self) -> None:
        """Wait until all work that was asked for is done."""

    def norm(self, array: np.ndarray) -> Any:
        """The L2 norm of a flat array, as a number or one on the device. No thread count changes
        its bits, so all ranks agree.
        """
        pieces = (array[start : start + _PIECE] for start in range(0, len(array), _PIECE))
        return math.sqrt(sum(float((piece * piece).sum()) for piece in pieces))

    def copy(self, source: np.ndarray, target: np.ndarray) -> None:
        target[...] = source

    def convert(self, source: np.ndarray, target: np.ndarray) -> None:
        """Copy a whole array into another layout."""
        target[...] = source

    def pack(self, right: np.ndarray) -> np.ndarray:
        """A matrix as the `right` of many products, and of no other use. It is valid until the
        matrix changes, or this thread packs another.
        """
        return self.xp.ascontiguousarray(right)

    def matmul(
        self,
        left: np.ndarray,
        right: np.ndarray,
        out: np.ndarray,
        addend: np.ndarray | None = None,
        relu: bool = False,
    ) -> None:
        """out = left @ right + addend, where the addend is one row, or `out` itself."""
        if addend is not None and addend.ndim == 2:
            out += left @ right
        else:
            self.xp.matmul(left, right, out=out)
            if addend is not None:
                out += addend
        if relu:
            self.rectify(out)

    def rectify(self, array: np.ndarray) -> None:
        """A ReLU in place. As in Caffe, NaN stays and -inf becomes NaN."""
        array -= self.xp.minimum(array, 0)
