"""Matrix products."""

from ctypes import c_int, c_longlong, c_size_t, c_void_p
from typing import Any

from mpicaffe.engines.cuda.libraries import Library, factor
from mpicaffe.engines.layout import NARROW_BITS

CUDA_R_32F, CUDA_R_64F, CUDA_R_16F, CUDA_R_16BF = 0, 1, 2, 14
CUBLAS_OP_N, CUBLAS_OP_T = 0, 1
CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_64F, CUBLAS_COMPUTE_32F_FAST_TF32 = 68, 70, 77
CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION = 16
CUBLAS_GEMM_DEFAULT = -1

_DATA_TYPES = {
    "float32": CUDA_R_32F,
    "float64": CUDA_R_64F,
    "float16": CUDA_R_16F,
    "bfloat16": CUDA_R_16BF,
}
_WORKSPACE_BYTES = 32 << 20  # NVIDIA's advice for Hopper
_MATRIX = [c_void_p, c_int, c_int, c_longlong]  # address, type, leading dimension, batch stride


class Cublas(Library):
    name = "cublas"
    explainer = "GetStatusString"
    prototypes = {  # noqa: RUF012
        "Create_v2": [c_void_p],
        "SetMathMode": [c_void_p, c_int],
        "SetStream_v2": [c_void_p, c_void_p],
        "SetWorkspace_v2": [c_void_p, c_void_p, c_size_t],
        "GemmStridedBatchedEx": [
            *(c_void_p, *[c_int] * 5),
            *(c_void_p, *_MATRIX, *_MATRIX, c_void_p, *_MATRIX),
            *[c_int] * 3,
        ],
    }


class Blas:
    def __init__(self, cupy: Any, precision: str) -> None:
        self._cupy, self._precision = cupy, precision
        self._library = Cublas()
        self._handle = self._library.create("Create_v2")
        mode = CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION
        self._library.call("SetMathMode", self._handle, mode)
        # With a workspace of ours, cuBLAS allocates nothing while a graph is captured.
        self._workspace = cupy.empty(_WORKSPACE_BYTES, "uint8")
        self._stream: int | None = None

    def multiply(self, left: Any, right: Any, out: Any, *, add: bool = False) -> None:
        """out = left @ right, or out += it, for matrices or equally long stacks of them."""
        if not _leading(out):
            total = self._cupy.ascontiguousarray(out)
            self.multiply(left, right, total, add=add)
            out[...] = total
            return
        left, right = (
            side if _leading(side) or _leading(side, -1) else self._cupy.ascontiguousarray(side)
            for side in (left, right)
        )
        self._follow_stream()
        # cuBLAS sees each matrix transposed, so it is asked for right.T @ left.T.
        turns = [CUBLAS_OP_N if _leading(side) else CUBLAS_OP_T for side in (right, left)]
        (rows, columns), double = out.shape[-2:], out.itemsize == 8
        self._library.call(
            "GemmStridedBatchedEx",
            *(self._handle, *turns, columns, rows, left.shape[-1]),
            *(factor(1, double), *self._matrix(right), *self._matrix(left)),
            *(factor(add, double), *self._matrix(out)),
            *(len(out) if out.ndim == 3 else 1, self._compute_type(left), CUBLAS_GEMM_DEFAULT),
        )

    def _matrix(self, array: Any) -> tuple[int, int, int, int]:
        name = self._precision if array.dtype == NARROW_BITS else array.dtype.name
        stride = array.strides[0] // array.itemsize if array.ndim == 3 else 0
        return array.data.ptr, _DATA_TYPES[name], _leading(array) or _leading(array, -1), stride

    def _compute_type(self, operand: Any) -> int:
        if operand.itemsize == 8:
            return CUBLAS_COMPUTE_64F
        rounds = operand.itemsize == 4 and self._precision != "float32"
        return CUBLAS_COMPUTE_32F_FAST_TF32 if rounds else CUBLAS_COMPUTE_32F

    def _follow_stream(self) -> None:
        stream = self._cupy.cuda.get_current_stream().ptr
        if stream != self._stream:
            self._library.call("SetStream_v2", self._handle, stream)  # forgets the workspace
            workspace = self._workspace.data.ptr, _WORKSPACE_BYTES
            self._library.call("SetWorkspace_v2", self._handle, *workspace)
            self._stream = stream


def _leading(array: Any, order: int = 1) -> int:
    """The elements from one row to the next, or 0 unless rows are dense. -1 asks about columns."""
    (rows, length), (between, within) = array.shape[-2:][::order], array.strides[-2:][::order]
    if length > 1 and within != array.itemsize:
        return 0
    leading = between // array.itemsize if rows > 1 else length
    return leading if leading >= length else 0
