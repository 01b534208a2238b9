"""One GPU: its memory, its libraries, and copies to and from the host."""

import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from mpicaffe.engines import devices
from mpicaffe.engines.base import Engine, ErrorTemplate, Uploader
from mpicaffe.engines.cuda.copying import strided_copy
from mpicaffe.engines.cuda.cublas import Blas
from mpicaffe.engines.cuda.cudnn_plans import Session
from mpicaffe.engines.cuda.faults import Faults
from mpicaffe.engines.cuda.launcher import Launcher
from mpicaffe.engines.cuda.libraries import LibraryError
from mpicaffe.engines.cuda.streams import DeviceUploader, Recorder, Throttle
from mpicaffe.engines.layout import NARROW_BITS, Shape
from mpicaffe.errors import UserError, require
from mpicaffe.log import log

_LEAST_CAPABILITY = {"tf32": 8, "bfloat16": 8}


class CudaEngine(Engine):
    """Work goes to the calling thread's current stream, and nothing waits for it unless asked."""

    name = "cuda"
    kind = "cuda"
    on_device = fuses = True

    def __init__(self, precision: str, threads: int, device: int) -> None:
        super().__init__(np.dtype("float64" if precision == "float64" else "float32"), threads)
        devices.set_device(device)
        self.xp, self.precision, self.device = devices.load_cupy(), precision, device
        found = devices.properties(device)
        self.device_name, self.processors = found["name"].decode(), found["multiProcessorCount"]
        require(
            found["major"] >= _LEAST_CAPABILITY.get(precision, 0),
            f"{precision} needs compute capability 8.0, and GPU {device} ({self.device_name}) has "
            f"{found['major']}.{found['minor']}; use float16 or float32",
        )
        narrow = precision if precision.endswith("16") else None
        self.activation_dtype = NARROW_BITS if narrow else None
        self.kernels = Launcher(self.xp, self.dtype, narrow)
        self.faults = Faults(self.xp)
        self.verdicts: dict[Any, bool] = {}  # of the checks on cuDNN's algorithms
        self.choices: dict[Any, Any] = {}  # of cudnn_choice.py
        self.algorithms: dict[str, str] = {}  # those that were timed fastest, by a choice's key
        self.memory = found["totalGlobalMem"]
        self.host_visits = 0  # copies to and from the host, which no graph can hold
        self._thread = threading.current_thread()
        self._scratch: dict[str, Any] = {}
        try:
            self.blas = Blas(self.xp, precision)
        except LibraryError as error:
            raise UserError(f"{error}; install mpicaffe with {devices.INSTALL}") from None

    @cached_property
    def cudnn(self) -> Session | None:
        try:
            return Session(self.xp, self.precision)
        except LibraryError as error:
            log.warning("Convolutions use im2col, which is slower than cuDNN: %s", error)
            return None

    def time_algorithms(self) -> dict[str, str]:
        """`algorithms`, with cuDNN's fastest for the prepared convolutions that it lacks."""
        untimed = [c for c in self.choices.values() if c.offer and c.key not in self.algorithms]
        if untimed:
            log.info("Timing cuDNN's algorithms for %d passes of convolutions", len(untimed))
        timed = {choice.key: name for choice in untimed if (name := choice.fastest())}
        self.trim()
        return self.algorithms | timed

    def adopt_algorithms(self, algorithms: dict[str, str]) -> None:
        """Before any graph is recorded."""
        self.algorithms = algorithms
        for choice in self.choices.values():
            if choice.key in algorithms:
                choice.choose()

    def zeros(self, count: int, dtype: Any = None) -> np.ndarray:
        self.activate()
        return self.xp.zeros(count, dtype or self.dtype)

    def scratch(self, purpose: str, count: int, dtype: Any = None) -> Any:
        """A flat array that holds its content until the same purpose is next asked for."""
        dtype = np.dtype(dtype or self.dtype)
        size = count * dtype.itemsize
        if purpose not in self._scratch or len(self._scratch[purpose]) < size:
            self._scratch.pop(purpose, None)
            self._scratch[purpose] = self.xp.empty(size, np.uint8)
        return self._scratch[purpose][:size].view(dtype)

    def trim(self) -> None:
        """Give the scratch arrays, and whatever else is unused, back to the driver."""
        self._scratch.clear()
        self.xp.get_default_memory_pool().free_all_blocks()

    def host_array(self, shape: Shape, dtype: Any) -> np.ndarray:
        self.activate()
        count = math.prod(shape)
        memory = self.xp.cuda.alloc_pinned_memory(max(1, count) * np.dtype(dtype).itemsize)
        return np.frombuffer(memory, dtype, count).reshape(shape)

    def from_host(self, array: np.ndarray) -> np.ndarray:
        self._visit()
        return self.xp.asarray(array, order="C", blocking=True)

    def to_host(self, array: Any) -> np.ndarray:
        self._visit()
        self.faults.check()
        return array.get()

    @contextmanager
    def filling(self, array: np.ndarray) -> Iterator[np.ndarray]:
        host = np.empty(array.shape, array.dtype)
        yield host
        self.upload(host, array)

    @contextmanager
    def editing(self, *arrays: np.ndarray) -> Iterator[Sequence[np.ndarray]]:
        hosts = [self.to_host(array) for array in arrays]
        yield hosts
        for host, array in zip(hosts, arrays, strict=True):
            self.upload(host, array)

    def upload(self, host: np.ndarray, target: Any) -> None:
        """Once this returns, `host` may change."""
        self._visit()
        if target.flags.c_contiguous and target.ndim:
            target.set(host)
            self.xp.cuda.get_current_stream().synchronize()
        else:
            target[...] = self.from_host(host)

    def uploader(self) -> Uploader:
        return DeviceUploader(self)

    def recorder(self) -> Recorder:
        return Recorder(self, self._capturing_stream, list(self._scratch.values()))

    def throttle(self) -> Throttle:
        return Throttle(self)

    def refuse(self, wrong: np.ndarray, values: np.ndarray, template: ErrorTemplate) -> None:
        arrays = map(self.xp.ascontiguousarray, (wrong, values))
        self.kernels.each("note_fault", wrong.size, *arrays, self.faults.record(template))

    def activate(self) -> None:
        self.xp.cuda.runtime.setDevice(self.device)

    def synchronize(self) -> None:
        self.activate()
        self.xp.cuda.get_current_stream().synchronize()

    def norm(self, array: np.ndarray) -> Any:
        return self.xp.sqrt(self.xp.square(array).sum(dtype=np.float64)).astype(self.dtype)

    def copy(self, source: np.ndarray, target: np.ndarray) -> None:
        known = {source.dtype, target.dtype} <= {self.dtype, NARROW_BITS}
        if known and source.shape == target.shape and strided_copy(self.kernels, source, target):
            return
        if NARROW_BITS in (source.dtype, target.dtype) and source.dtype != target.dtype:
            raise TypeError("these arrays cannot be converted to or from 16 bits")
        target[...] = source

    def convert(self, source: np.ndarray, target: np.ndarray) -> None:
        self.activate()
        self.copy(source, target)

    def matmul(
        self,
        left: np.ndarray,
        right: np.ndarray,
        out: np.ndarray,
        addend: np.ndarray | None = None,
        relu: bool = False,
    ) -> None:
        accumulates = addend is not None and addend.ndim == 2
        if left.size and right.size:
            self.blas.multiply(left, right, out, add=accumulates)
        elif not accumulates:
            out.fill(0)
        if addend is not None and not accumulates:
            out += addend
        if relu:
            self.rectify(out)

    @cached_property
    def _capturing_stream(self) -> Any:
        """It outlives the recordings, as the libraries' handles go on pointing to it."""
        return self.xp.cuda.Stream(non_blocking=True)

    def _visit(self) -> None:
        self.activate()
        self.host_visits += threading.current_thread() is self._thread
