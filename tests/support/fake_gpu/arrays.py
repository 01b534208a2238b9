"""CuPy's ndarray and functions: NumPy's arithmetic behind CuPy's restrictions."""

import operator
from types import SimpleNamespace

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from tests.support.fake_gpu.timeline import Allocation, current_stream

# Each function or method with the keywords that may be passed to it.
_REDUCING = "axis out keepdims"
METHODS = {
    **dict.fromkeys(("sum", "mean", "prod"), f"{_REDUCING} dtype"),
    **dict.fromkeys(("max", "min", "any", "all", "argmax", "argmin"), _REDUCING),
    **dict.fromkeys(("swapaxes", "transpose", "reshape", "ravel", "clip", "nonzero"), ""),
    **dict.fromkeys(("squeeze", "repeat"), "axis"),
    "var": f"{_REDUCING} dtype ddof",
    "cumsum": "axis dtype out",
    "take": "axis out",
    "argsort": "axis kind",
}
FUNCTIONS = METHODS | {
    **dict.fromkeys(("zeros", "ones", "empty", "full", "arange", "ascontiguousarray"), "dtype"),
    **dict.fromkeys(("zeros_like", "ones_like", "empty_like", "full_like"), "dtype"),
    **dict.fromkeys(("stack", "concatenate", "take_along_axis", "expand_dims", "flip"), "axis"),
    **dict.fromkeys(("where", "broadcast_to", "moveaxis", "atleast_1d", "flatnonzero"), ""),
    **dict.fromkeys(("tile", "outer", "may_share_memory"), ""),
    "clip": "out",
    "pad": "mode constant_values",
    "bincount": "weights minlength",
    "matmul": "out",
}
UFUNCS = """abs absolute add subtract multiply divide true_divide floor_divide remainder negative
    power square sqrt reciprocal exp expm1 log log1p logaddexp tanh sign trunc floor ceil rint
    maximum minimum isfinite isnan isinf less less_equal greater greater_equal equal not_equal
    logical_and logical_or logical_not bitwise_and bitwise_or bitwise_xor invert left_shift
    right_shift""".split()  # noqa: SIM905
_CREATING = ("zeros", "ones", "empty", "full", "arange")
_WAITING = ("nonzero", "flatnonzero", "bincount", "argsort")
_MOVING = ("swapaxes", "transpose", "reshape", "ravel", "empty_like", "zeros_like", "copy", "[]")
_NARROW = np.dtype(np.uint16)


class ndarray(NDArrayOperatorsMixin):
    __array_priority__ = 100
    __hash__ = None

    def __init__(self, view, allocation):
        self._view, self._allocation = view, allocation

    shape, dtype, ndim, size, strides, itemsize, nbytes, flags = (
        property(operator.attrgetter(f"_view.{name}"))
        for name in ("shape", "dtype", "ndim", "size", "strides", "itemsize", "nbytes", "flags")
    )
    T = property(lambda self: self.transpose())
    data = property(lambda self: SimpleNamespace(ptr=self._view.ctypes.data))
    __cuda_array_interface__ = property(lambda self: self._view.__array_interface__)

    def __len__(self):
        return len(self._view)

    def __iter__(self):
        return (self[index] for index in range(len(self)))

    def __array__(self, *arguments, **options):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Use .get()")

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        if "out" in options:
            (options["out"],) = options["out"]
        target = function("matmul") if ufunc is np.matmul else Ufunc(ufunc.__name__)
        return (target if method == "__call__" else getattr(target, method))(*inputs, **options)

    def __array_function__(self, called, types, arguments, options):
        if called.__name__ not in FUNCTIONS:
            return NotImplemented
        return function(called.__name__)(*arguments, **options)

    def __bool__(self):
        return bool(self.get())

    def __float__(self):
        return float(self.get())

    def __int__(self):
        return int(self.get())

    def item(self):
        return self.get().item()

    def tolist(self):
        return self.get().tolist()

    def get(self, stream=None, out=None):
        stream, view = stream or current_stream(), self._view
        stream._refuse_in_capture()
        result = np.empty(self.shape, self.dtype) if out is None else _matching(out, self)
        stream._submit(lambda: np.copyto(result, view), reads=[self])
        stream.synchronize()
        return result

    def set(self, arr, stream=None):
        stream, view = stream or current_stream(), self._view
        stream._refuse_in_capture()
        if not self.flags.c_contiguous:
            raise RuntimeError("Cannot set to non-contiguous array")
        if not self.ndim:
            raise ValueError("CuPy would make the host array one-dimensional")
        stream._submit(lambda: np.copyto(view, _matching(arr, view)), writes=[self])

    def fill(self, value):
        self[...] = value

    def view(self, dtype):
        return ndarray(self._view.view(dtype), self._allocation)

    def copy(self):
        return _evaluate("copy", np.ndarray.copy, (self,), {})

    def flatten(self):
        return self.copy().ravel()

    def astype(self, dtype, copy=True):
        if not copy and self.dtype == dtype:
            return self
        return _evaluate("astype", np.ndarray.astype, (self, dtype), {}, keeps_order=True)

    def __getitem__(self, index):
        return _evaluate("[]", _pick, (self, _checked_index(index)), {})

    def __setitem__(self, index, value):
        if isinstance(value, np.ndarray | list | tuple):
            raise ValueError("non-scalar numpy.ndarray cannot be used for fill")
        if _NARROW in (self.dtype, getattr(value, "dtype", None)):
            same = value.dtype == self.dtype if isinstance(value, ndarray) else value == 0
            assert same, "array code converts 16-bit patterns as integers"
        _change(self, _put, _checked_index(index), value)


class Ufunc:
    def __init__(self, name):
        if name not in UFUNCS:
            raise TypeError(f"the double has no ufunc {name}")
        self._name, self._ufunc = name, getattr(np, name)

    def __call__(self, *operands, **options):
        _check_keywords(self._name, options, "out dtype casting")
        if any(isinstance(operand, list | tuple) for operand in operands):
            raise TypeError("Unsupported type <class 'list'>")
        if len(operands) > self._ufunc.nin:
            *operands, options["out"] = operands
        return _evaluate(self._name, self._ufunc, operands, options)

    def at(self, array, index, values):
        assert self._name == "add" and array.dtype.itemsize >= 4
        _change(array, np.add.at, _checked_index(index), values)


def function(name, method=False):
    def call(*arguments, **options):
        _check_keywords(name, options, (METHODS if method else FUNCTIONS)[name])
        takes_arrays = name in (*_CREATING, "where", "stack", "concatenate")
        if not (takes_arrays or isinstance(arguments[0], ndarray)):
            raise TypeError(f"Unsupported type {type(arguments[0])}")
        if name == "clip" and not method and len(arguments) < 3:
            raise TypeError("clip() needs both bounds")
        if name == "matmul" and current_stream().is_capturing():
            raise NotImplementedError("calling cuBLAS API during stream capture is unsupported")
        if name in _WAITING:
            current_stream().synchronize()
        if name == "may_share_memory":
            return np.may_share_memory(*_unwrap(arguments, []))
        if name in ("empty", "empty_like"):
            return _allocate(getattr(np, name)(*_unwrap(arguments, []), **options))
        compute = getattr(np.ndarray if method else np, name)
        return _evaluate(name, compute, arguments, options, keeps_order=name.endswith("_like"))

    return call


for _name in METHODS:
    setattr(ndarray, _name, function(_name, method=True))


def asarray(a, dtype=None, order=None, *, blocking=False):
    if isinstance(a, ndarray):
        return a.astype(dtype or a.dtype, copy=False)
    host = np.array(a, dtype, order=order or "K")
    stream, result = current_stream(), _allocate(host)
    stream._refuse_in_capture()
    stream._submit(lambda: np.copyto(result._view, host), writes=[result])
    if blocking:
        stream.synchronize()
    return result


def at_address(address, shape, strides, dtype):
    """What a library makes of a pointer. NumPy checks that it fits its allocation."""
    allocation, size = Allocation.holding(address), np.dtype(dtype).itemsize
    offset, strides = address - allocation.start, [size * stride for stride in strides]
    return ndarray(np.ndarray(shape, dtype, allocation.bytes, offset, strides), allocation)


def _allocate(model):
    assert model.dtype.kind in "biuf", f"Unsupported dtype {model.dtype}"
    allocation = Allocation(model.nbytes)
    strides = np.empty_like(model).strides if model.size else None
    return ndarray(np.ndarray(model.shape, model.dtype, allocation.bytes, 0, strides), allocation)


def _evaluate(name, compute, arguments, options, keeps_order=False):
    reads, out = [], options.pop("out", None)
    arguments, options = _unwrap(arguments, reads), _unwrap(options, reads)
    if name not in _MOVING:
        involved = reads if out is None else [*reads, out]
        assert all(array.dtype != _NARROW for array in involved), f"{name} of 16-bit patterns"
    if out is not None:
        view = _unwrap(out, [])
        current_stream()._submit(lambda: compute(*arguments, **options, out=view), reads, [out])
        return out
    stream = current_stream()
    again = stream.is_capturing() or stream._is_behind()  # the operands are not there yet
    with np.errstate(all="ignore"):
        value = compute(*arguments, **options)
    if isinstance(value, tuple):
        return tuple(map(asarray, value))
    value = np.asarray(value)
    if reads and np.may_share_memory(value, reads[0]._allocation.bytes):
        return ndarray(value, reads[0]._allocation)
    result = _allocate(value if keeps_order else np.empty(value.shape, value.dtype))
    view = result._view
    stream._submit(
        lambda: np.copyto(view, compute(*arguments, **options) if again else value), reads, [result]
    )
    return result


def _change(array, change, index, value):
    reads = []
    view, (index, value) = array._view, _unwrap((index, value), reads)
    is_basic = not any(isinstance(part, np.ndarray) for part in index)
    written = ndarray(_pick(view, index), array._allocation) if is_basic else array
    current_stream()._submit(lambda: change(view, _wrapped(view, index), value), reads, [written])


def _pick(view, index):
    ellipsis = () if any(part is Ellipsis for part in index) else (...,)
    return view[(*_wrapped(view, index), *ellipsis)]


def _put(view, index, value):
    if isinstance(value, np.ndarray):
        target = _pick(view, index)
        if value.ndim > target.ndim:
            raise ValueError("Out shape is mismatched")  # NumPy would drop leading ones
        # CuPy hands these to cudaMemcpy, which must not overlap.
        if target.flags.c_contiguous and (target.shape, target.strides) == (
            value.shape,
            value.strides,
        ):
            assert target.ctypes.data == value.ctypes.data or not np.may_share_memory(target, value)
    view[index] = value


def _wrapped(view, index):
    """CuPy takes index arrays modulo the size of their axis."""
    if not all(isinstance(part, np.ndarray) and part.dtype.kind in "iu" for part in index):
        return index
    return tuple(part % max(size, 1) for part, size in zip(index, view.shape, strict=False))


def _checked_index(index):
    parts = index if isinstance(index, tuple) else (index,)
    parts = tuple(asarray(p) if isinstance(p, np.ndarray | list) else p for p in parts)
    if any(isinstance(part, ndarray) and part.dtype == bool for part in parts):
        current_stream().synchronize()  # for the size of the result
    return parts


def _unwrap(value, found):
    if isinstance(value, ndarray):
        found.append(value)
        return value._view
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if isinstance(value, dict):
        return {key: _unwrap(item, found) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_unwrap(item, found) for item in value)
    return value


def _check_keywords(name, options, allowed):
    if unknown := options.keys() - allowed.split():
        raise TypeError(f"{name}() got an unexpected keyword argument {unknown.pop()!r}")


def _matching(host, array):
    if not isinstance(host, np.ndarray) or host.dtype != array.dtype:
        raise TypeError(f"{array.dtype} array cannot be exchanged with {host!r}")
    if host.shape != array.shape:
        raise ValueError("Shape mismatch")
    return host
