"""cuBLAS and cuDNN as their manuals describe them, behind real C calls on raw pointers.

`machine.cudnn_quirk` makes cuDNN misbehave: its first algorithm is "wrong", it offers "nothing",
it "fails" to run, or it "spoils capture".
"""

import ctypes
import itertools
import math
from types import SimpleNamespace

import numpy as np

from mpicaffe.engines.cuda.cudnn import Candidate
from mpicaffe.engines.cuda.libraries import LibraryError
from tests.support.fake_gpu.arrays import at_address
from tests.support.fake_gpu.timeline import machine, stream_at

_objects = {}
_handles = itertools.count(1 << 40)  # too large for an int, which a missing prototype would pass
_NOT_SUPPORTED = 3000


def open_library(name):
    if name in machine.missing:
        raise LibraryError(f"{name} cannot be loaded: No such file")
    functions = {"cublas": _CUBLAS, "cudnn": _CUDNN}[name]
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


class _Operand:
    """Device memory as float64. 16-bit types are held as bit patterns."""

    def __init__(self, kind, address, shape, strides):
        self.kind = kind
        self.array = at_address(address, shape, strides, "uint16" if "16" in kind else kind)

    def reader(self, tf32=False):
        view, kind = self.array._view, self.kind

        def read():
            if kind == "bfloat16":
                return (view.astype(np.uint32) << 16).view(np.float32).astype(float)
            return (_rounded(view, 13) if tf32 else view.view(kind)).astype(float)

        return read

    def writer(self):
        view, kind = self.array._view, self.kind

        def write(values):
            if kind == "bfloat16":
                view[...] = _rounded(values, 16).view(np.uint32) >> 16
            else:
                view.view(kind)[...] = values

        return write


def _rounded(values, dropped):
    bits = values.astype(np.float32).view(np.uint32)
    bits = (bits + (1 << dropped - 1) - 1 + (bits >> dropped & 1)) >> dropped << dropped
    return np.where(np.isnan(values), np.float32("nan"), bits.view(np.float32))


def _create(address):
    handle = next(_handles)
    _objects[handle] = SimpleNamespace(stream=0, workspace=None, groups=1, math=0)
    ctypes.c_void_p.from_address(address).value = handle


def _destroy(handle):
    del _objects[handle]


def _setter(names, **reset):
    def set_fields(handle, *values):
        vars(_objects[handle]).update(zip(names.split(), values, strict=True), **reset)

    return set_fields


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
        return _Operand(kind, address, (batches, rows, columns), strides)

    a, b, c = matrix(*a, m, k, turn_a), matrix(*b, k, n, turn_b), matrix(*c, m, n)
    allowed = {68: ("float32", "float16", "bfloat16"), 70: ("float64",), 77: ("float32",)}
    assert a.kind == b.kind and a.kind in allowed[compute] and algorithm == -1
    assert c.kind == a.kind or (c.kind == "float32" and "16" in a.kind)
    stream = stream_at(_objects[handle].stream)
    assert _objects[handle].workspace or not stream.is_capturing()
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


def _output_shape(convolution, x, w):
    c = convolution
    axes = zip(
        (x.h, x.w), (c.pad_h, c.pad_w), (c.gap_h, c.gap_w), (w.h, w.w), (c.u, c.v), strict=True
    )
    return x.n, w.n, *(1 + (i + 2 * p - ((f - 1) * d + 1)) // s for i, p, d, f, s in axes)


def _output_dimensions(convolution, x, w, *addresses):
    shape = _output_shape(*(_objects[handle] for handle in (convolution, x, w)))
    for address, size in zip(addresses, shape, strict=True):
        ctypes.c_int.from_address(address).value = size


def _problem(roles, first, second, convolution, result):
    tensors = dict(zip(roles, (_objects[h] for h in (first, second, result)), strict=True))
    x, w, y = (tensors[role] for role in "xwy")
    convolution = _objects[convolution]
    assert w.is_filter and not x.is_filter and not y.is_filter and convolution.mode == 1
    assert x.c == w.c * convolution.groups and x.type == w.type == y.type
    assert _output_shape(convolution, x, w) == (y.n, y.c, y.h, y.w)
    assert convolution.compute == (1 if x.type == 1 else 0)
    return tensors, convolution


def _convolve(roles, c, x_shape, w_shape, first, second):
    """Returns the one of x, w and y that `roles` names last. All are N, C, H, W."""
    given = dict(zip(roles, (first, second), strict=False))
    (n, channels, height, width), groups = x_shape, c.groups
    x = np.zeros((n, channels, height + 2 * c.pad_h, width + 2 * c.pad_w))
    inner = x[:, :, c.pad_h : c.pad_h + height, c.pad_w : c.pad_w + width]
    inner[...] = given.get("x", 0)
    reach = ((w_shape[2] - 1) * c.gap_h + 1, (w_shape[3] - 1) * c.gap_w + 1)
    by_group = x.reshape(n, groups, -1, *x.shape[2:])
    windows = np.lib.stride_tricks.sliding_window_view(by_group, reach, (3, 4), writeable=True)
    windows = windows[:, :, :, :: c.u, :: c.v, :: c.gap_h, :: c.gap_w]
    w = given["w"].reshape(groups, -1, *w_shape[1:]) if "w" in given else None
    y = given["y"].reshape(n, groups, -1, *windows.shape[3:5]) if "y" in given else None
    if y is None:
        y = np.einsum("ngcpqrs,gkcrs->ngkpq", windows, w, optimize=True)
        return y.reshape(n, -1, *y.shape[3:])
    if w is None:
        return np.einsum("ngcpqrs,ngkpq->gkcrs", windows, y, optimize=True).reshape(w_shape)
    shares = np.einsum("ngkpq,gkcrs->ngcpqrs", y, w, optimize=True)
    for tap in np.ndindex(w_shape[2:]):
        windows[(..., *tap)] += shares[(..., *tap)]
    return inner


def _pass(word, roles):
    def list_algorithms(handle, first, second, convolution, result, room, count, address):
        _problem(roles, first, second, convolution, result)
        # Not deterministic, not supported, of a huge workspace; then two that can be used.
        offers = [(0, 0, 0), (2, _NOT_SUPPORTED, 1), (4, 0, 1), (5, 0, 1), (1, 0, 1)]
        offers = offers[: 3 if machine.cudnn_quirk == "nothing" else room]
        for slot, offer in zip((Candidate * room).from_address(address), offers, strict=False):
            slot.algo, slot.status, slot.determinism = offer
        ctypes.c_int.from_address(count).value = len(offers)

    def workspace_size(handle, first, second, convolution, result, algorithm, address):
        _problem(roles, first, second, convolution, result)
        ctypes.c_size_t.from_address(address).value = {4: 1 << 33, 5: 1000, 1: 0}[algorithm]

    def run(handle, alpha, first, a, second, b, settings, algorithm, work, size, beta, result, out):
        tensors, c = _problem(roles, first, second, settings, result)
        stream, quirk = stream_at(_objects[handle].stream), machine.cudnn_quirk
        if quirk == "fails" or (quirk == "spoils capture" and stream.is_capturing()):
            stream._spoiled = True
            return _NOT_SUPPORTED
        assert size >= {5: 1000, 1: 0}[algorithm]
        kind = {0: "float32", 1: "float64", 2: "float16", 9: "bfloat16"}[tensors["x"].type]
        assert (_factor(alpha, kind), _factor(beta, kind)) == (1, 0)
        shapes = {role: (t.n, t.c, t.h, t.w) for role, t in tensors.items()}
        a, b, out = (
            _Operand(kind, address, shapes[role], _strides(tensors[role].format, shapes[role]))
            for role, address in zip(roles, (a, b, out), strict=True)
        )
        tf32 = kind == "float32" and c.math != 3
        left, right, write = a.reader(tf32), b.reader(tf32), out.writer()
        error = 0.5 if quirk == "wrong" and algorithm == 5 else 1
        stream._submit(
            lambda: write(error * _convolve(roles, c, shapes["x"], shapes["w"], left(), right())),
            [a.array, b.array],
            [out.array, *([at_address(work, (size,), (1,), "uint8")] if size else [])],
        )

    return {
        f"GetConvolution{word}Algorithm_v7": list_algorithms,
        f"GetConvolution{word}WorkspaceSize": workspace_size,
        f"Convolution{word}": run,
    }


def _strides(channels_last, shape):
    _, c, h, w = shape
    return math.prod(shape[1:]), *((1, w * c, c) if channels_last else (h * w, w, 1))


_CUBLAS = {
    "GetStatusString": lambda status: b"status %d" % status,
    "Create_v2": _create,
    "SetMathMode": _setter("math"),
    "SetStream_v2": _setter("stream", workspace=None),
    "SetWorkspace_v2": _setter("workspace size"),
    "GemmStridedBatchedEx": _gemm,
}
_KINDS = ("Tensor", "Filter", "Convolution")
_CUDNN = {
    "GetErrorString": lambda status: b"CUDNN_STATUS_NOT_SUPPORTED",
    "Create": _create,
    "SetStream": _setter("stream"),
    **{f"Create{kind}Descriptor": _create for kind in _KINDS},
    **{f"Destroy{kind}Descriptor": _destroy for kind in _KINDS},
    "SetTensor4dDescriptor": _setter("format type n c h w", is_filter=False),
    "SetFilter4dDescriptor": _setter("type format n c h w", is_filter=True),
    "SetConvolution2dDescriptor": _setter("pad_h pad_w u v gap_h gap_w mode compute"),
    "SetConvolutionGroupCount": _setter("groups"),
    "SetConvolutionMathType": _setter("math"),
    "GetConvolution2dForwardOutputDim": _output_dimensions,
    **_pass("Forward", "xwy"),
    **_pass("BackwardData", "wyx"),
    **_pass("BackwardFilter", "xyw"),
}
