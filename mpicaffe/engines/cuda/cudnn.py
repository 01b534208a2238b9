"""cuDNN's convolution calls, on channels-last arrays."""

import ctypes
import enum
import weakref
from collections.abc import Iterator
from ctypes import c_int, c_size_t, c_void_p
from typing import Any

from mpicaffe.engines.cuda.libraries import Library, LibraryError, factor
from mpicaffe.engines.operations import ConvolutionSpec

CUDNN_DATA_FLOAT, CUDNN_DATA_DOUBLE, CUDNN_DATA_HALF, CUDNN_DATA_BFLOAT16 = 0, 1, 2, 9
CUDNN_DEFAULT_MATH, CUDNN_TENSOR_OP_MATH, CUDNN_FMA_MATH = 0, 1, 3
CUDNN_TENSOR_NHWC = CUDNN_CROSS_CORRELATION = CUDNN_DETERMINISTIC = 1

_SETTINGS = {  # the type of the arrays, the type of the sums, and the arithmetic
    "float32": (CUDNN_DATA_FLOAT, CUDNN_DATA_FLOAT, CUDNN_FMA_MATH),
    "tf32": (CUDNN_DATA_FLOAT, CUDNN_DATA_FLOAT, CUDNN_DEFAULT_MATH),
    "float64": (CUDNN_DATA_DOUBLE, CUDNN_DATA_DOUBLE, CUDNN_DEFAULT_MATH),
    "float16": (CUDNN_DATA_HALF, CUDNN_DATA_FLOAT, CUDNN_TENSOR_OP_MATH),
    "bfloat16": (CUDNN_DATA_BFLOAT16, CUDNN_DATA_FLOAT, CUDNN_TENSOR_OP_MATH),
}
_MOST_CANDIDATES = 16
_WORKSPACE_LIMIT = 1 << 30  # bytes


class Pass(enum.Enum):
    """cuDNN's name for it; and which of x, w and y are its two operands and its result."""

    FORWARD = "Forward", "xwy"
    INPUT = "BackwardData", "wyx"
    WEIGHTS = "BackwardFilter", "xyw"

    def __init__(self, word: str, roles: str) -> None:
        self.word, self.roles = word, roles


# The first of the FFT and Winograd algorithms. They leave noise where the true result is 0.
_FIRST_INEXACT = {Pass.FORWARD: 4, Pass.INPUT: 2}


class Candidate(ctypes.Structure):
    """cudnnConvolutionFwdAlgoPerf_t, and its two like-shaped siblings."""

    _fields_ = (
        ("algo", c_int),
        ("status", c_int),
        ("time", ctypes.c_float),
        ("memory", c_size_t),
        ("determinism", c_int),
        ("mathType", c_int),
        ("reserved", c_int * 3),
    )


def _prototypes() -> Iterator[tuple[str, list[Any]]]:
    yield "Create", [c_void_p]
    yield "SetStream", [c_void_p, c_void_p]
    for kind in ("Tensor", "Filter", "Convolution"):
        yield f"Create{kind}Descriptor", [c_void_p]
        yield f"Destroy{kind}Descriptor", [c_void_p]
    yield "SetTensor4dDescriptor", [c_void_p, *[c_int] * 6]
    yield "SetFilter4dDescriptor", [c_void_p, *[c_int] * 6]
    yield "SetConvolution2dDescriptor", [c_void_p, *[c_int] * 8]
    yield "SetConvolutionGroupCount", [c_void_p, c_int]
    yield "SetConvolutionMathType", [c_void_p, c_int]
    yield "GetConvolution2dForwardOutputDim", [c_void_p] * 7
    for word in (direction.word for direction in Pass):
        yield f"GetConvolution{word}Algorithm_v7", [*[c_void_p] * 5, c_int, c_void_p, c_void_p]
        yield f"GetConvolution{word}WorkspaceSize", [*[c_void_p] * 5, c_int, c_void_p]
        yield f"Convolution{word}", [*[c_void_p] * 7, c_int, c_void_p, c_size_t, *[c_void_p] * 3]


class Cudnn(Library):
    name = "cudnn"
    explainer = "GetErrorString"
    prototypes = dict(_prototypes())  # noqa: RUF012


class Descriptors:
    """One 2-D convolution in cuDNN's terms. Making them needs no device."""

    def __init__(self, library: Cudnn, spec: ConvolutionSpec, precision: str) -> None:
        self._library = library
        self.activations = Pass.INPUT if spec.transposed else Pass.FORWARD  # which pass gives them
        stored, summed, math = _SETTINGS[precision]
        self.is_double = stored == CUDNN_DATA_DOUBLE
        self.x, self.y, self.w, self.convolution = map(
            self._create, ("Tensor", "Tensor", "Filter", "Convolution")
        )
        for tensor, shape in ((self.x, spec.input_shape), (self.y, spec.output_shape)):
            library.call("SetTensor4dDescriptor", tensor, CUDNN_TENSOR_NHWC, stored, *shape)
        library.call("SetFilter4dDescriptor", self.w, stored, CUDNN_TENSOR_NHWC, *spec.weight_shape)
        window = (*spec.pad, *spec.stride, *spec.dilation, CUDNN_CROSS_CORRELATION, summed)
        library.call("SetConvolution2dDescriptor", self.convolution, *window)
        library.call("SetConvolutionGroupCount", self.convolution, spec.groups)
        library.call("SetConvolutionMathType", self.convolution, math)
        sizes = [c_int() for _ in range(4)]
        operands = self.convolution, self.x, self.w
        library.call("GetConvolution2dForwardOutputDim", *operands, *map(ctypes.byref, sizes))
        if tuple(size.value for size in sizes) != spec.output_shape:
            raise LibraryError("cuDNN expects another output shape")

    def of(self, direction: Pass) -> tuple[c_void_p, ...]:
        """A pass's descriptors, in the order in which all of its calls take them."""
        first, second, result = (getattr(self, role) for role in direction.roles)
        return first, second, self.convolution, result

    def _create(self, kind: str) -> c_void_p:
        descriptor = self._library.create(f"Create{kind}Descriptor")
        end = weakref.finalize(self, self._library.call, f"Destroy{kind}Descriptor", descriptor)
        end.atexit = False
        return descriptor


class Session:
    """cuDNN on the current device."""

    def __init__(self, cupy: Any) -> None:
        self._cupy = cupy
        self.library = Cudnn()
        self._handle = self.library.create("Create")

    def algorithms(self, descriptors: Descriptors, direction: Pass) -> Iterator[tuple[int, int]]:
        """Deterministic algorithms with their workspace sizes, best first.

        The order is that of cuDNN's heuristics, not of timings, so a resumed run repeats it.
        """
        candidates, count, size = (Candidate * _MOST_CANDIDATES)(), c_int(), c_size_t()
        query, problem = f"GetConvolution{direction.word}", descriptors.of(direction)
        answers = len(candidates), ctypes.byref(count), candidates
        self.library.call(f"{query}Algorithm_v7", self._handle, *problem, *answers)
        usable = (
            candidate.algo
            for candidate in candidates[: count.value]
            if not candidate.status and candidate.determinism == CUDNN_DETERMINISTIC
        )
        for algorithm in dict.fromkeys(usable):
            if direction is descriptors.activations and algorithm >= _FIRST_INEXACT[direction]:
                continue  # its noise would open a ReLU
            try:
                self.library.call(
                    f"{query}WorkspaceSize", self._handle, *problem, algorithm, ctypes.byref(size)
                )
            except LibraryError:
                continue  # it was listed for another kind of arithmetic
            if size.value <= _WORKSPACE_LIMIT:
                yield algorithm, size.value

    def run(
        self,
        descriptors: Descriptors,
        direction: Pass,
        algorithm: int,
        workspace: Any,
        arrays: tuple[Any, Any, Any],
    ) -> None:
        """`arrays` are the pass's operands and result."""
        first, second, convolution, result = descriptors.of(direction)
        a, b, out = (array.data.ptr for array in arrays)
        self.library.call("SetStream", self._handle, self._cupy.cuda.get_current_stream().ptr)
        self.library.call(
            f"Convolution{direction.word}",
            *(self._handle, factor(1, descriptors.is_double), first, a, second, b, convolution),
            *(algorithm, workspace.data.ptr, workspace.nbytes),
            *(factor(0, descriptors.is_double), result, out),
        )
