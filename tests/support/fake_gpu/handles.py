"""What the C libraries make of the handles and the addresses that they are given."""

import ctypes
import itertools
from types import SimpleNamespace

import numpy as np

from tests.support.fake_gpu.arrays import at_address

objects = {}
_handles = itertools.count(1 << 40)  # too large for an int, which a missing prototype would pass


class Operand:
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


def create(address, **fields):
    handle = next(_handles)
    objects[handle] = SimpleNamespace(stream=0, workspace=None, **fields)
    ctypes.c_void_p.from_address(address).value = handle


def setter(names, **reset):
    def set_fields(handle, *values):
        vars(objects[handle]).update(zip(names.split(), values, strict=True), **reset)

    return set_fields
