"""What every engine offers."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from mpicaffe.engines.layout import Format, Layout, Shape, aligned_zeros
from mpicaffe.errors import UserError

_PIECE = 1 << 16  # elements that fit in cache

S = TypeVar("S")
Op_co = TypeVar("Op_co", covariant=True)


class Spec(Generic[Op_co]):
    """A frozen description of one hot operation; the parameter is what `prepare` returns."""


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


class Complaint(NamedTuple):
    """The words around a wrong value."""

    before: str
    after: str
    place: str  # for an engine that raises it later, when no caller can say where it arose


class Courier:
    """Brings one batch after another from a reading thread to the engine, in the same memory."""

    def send(self, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
        """On the reading thread: NumPy arrays as the engine's, which may be the same arrays."""
        return arrays

    def release(self) -> None:
        """On the computing thread, after its last use of what was sent."""


class Engine(ABC):
    name: str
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

    @abstractmethod
    def prepare(self, spec: Spec[Op_co]) -> Op_co: ...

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

    def courier(self) -> Courier:
        return Courier()

    def refuse(self, wrong: np.ndarray, values: np.ndarray, complaint: Complaint) -> None:
        """Raise a UserError that quotes one of `values` where `wrong` is true, if there is one.

        A device raises it only when the host next waits for it.
        """
        if wrong.any():
            raise UserError(f"{complaint.before}{float(values[wrong][0]):g}{complaint.after}")

    def activate(self) -> None:  # noqa: B027
        """Direct this thread's work to the engine's device."""

    def synchronize(self) -> None:  # noqa: B027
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
