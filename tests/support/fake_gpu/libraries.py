"""cuBLAS and cuDNN as their manuals describe them, behind real C calls on raw pointers."""

import ctypes
from types import SimpleNamespace

from mpicaffe.engines.cuda.libraries import LibraryError
from tests.support.fake_gpu import cudnn
from tests.support.fake_gpu.handles import Operand, create, objects, setter
from tests.support.fake_gpu.timeline import machine, stream_at


def open_library(name):
    if name in machine.missing:
        raise LibraryError(f"{name} cannot be loaded: No such file")
    functions = {"cublas": _CUBLAS, "cudnn": cudnn.FUNCTIONS}[name]
    return SimpleNamespace(**{name + key: _Function(body) for key, body in functions.items()})


class _Function:
    def __init__(self, body):
        self._body = body

    def __call__(self, *arguments):
        received = []
        prototype = ctypes.CFUNCTYPE(None, *self.argtypes)
        prototype(lambda *converted: received.extend(converted))(*arguments)
        assert len(arguments) == len(self.argtypes)
        return self._body(*received) or 0


def _factor(address, kind):
    return (ctypes.c_double if kind == "float64" else ctypes.c_float).from_address(address).value


def _gemm(handle, turn_a, turn_b, m, n, k, alpha, *rest):
    a, b, beta, c, (batches, compute, algorithm) = (
        rest[:4],
        rest[4:8],
        rest[8],
        rest[9:13],
        rest[13:],
    )

    def matrix(address, code, leading, stride, rows, columns, turned=0):
        assert leading >= (columns if turned else rows), "cuBLAS refuses this leading dimension"
        kind = {0: "float32", 1: "float64", 2: "float16", 14: "bfloat16"}[code]
        strides = (stride, leading, 1) if turned else (stride, 1, leading)
        return Operand(kind, address, (batches, rows, columns), strides)

    a, b, c = matrix(*a, m, k, turn_a), matrix(*b, k, n, turn_b), matrix(*c, m, n)
    allowed = {68: ("float32", "float16", "bfloat16"), 70: ("float64",), 77: ("float32",)}
    assert a.kind == b.kind and a.kind in allowed[compute] and algorithm == -1
    assert c.kind == a.kind or (c.kind == "float32" and "16" in a.kind)
    stream = stream_at(objects[handle].stream)
    assert objects[handle].workspace or not stream.is_capturing()
    alpha, beta = _factor(alpha, a.kind), _factor(beta, a.kind)
    left, right, old, write = (
        a.reader(compute == 77),
        b.reader(compute == 77),
        c.reader(),
        c.writer(),
    )
    stream._submit(
        lambda: write(alpha * left() @ right() + (beta * old() if beta else 0)),
        [a.array, b.array],
        [c.array],
    )


_CUBLAS = {
    "GetStatusString": lambda status: b"status %d" % status,
    "Create_v2": create,
    "SetMathMode": setter("math"),
    "SetStream_v2": setter("stream", workspace=None),
    "SetWorkspace_v2": setter("workspace size"),
    "GemmStridedBatchedEx": _gemm,
}
