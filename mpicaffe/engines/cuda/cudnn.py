"""cuDNN's graph API, in which everything is a descriptor with attributes."""

import ctypes
import enum
import weakref
from collections.abc import Mapping, Sequence
from ctypes import c_double, c_float, c_int, c_int64, c_void_p
from typing import Any

from mpicaffe.engines.cuda.libraries import Library


class Cudnn(Library):
    name = "cudnn"
    explainer = "GetErrorString"
    prototypes = {  # noqa: RUF012
        "Create": [c_void_p],
        "SetStream": [c_void_p, c_void_p],
        "BackendCreateDescriptor": [c_int, c_void_p],
        "BackendDestroyDescriptor": [c_void_p],
        "BackendSetAttribute": [c_void_p, c_int, c_int, c_int64, c_void_p],
        "BackendGetAttribute": [c_void_p, c_int, c_int, c_int64, c_void_p, c_void_p],
        "BackendFinalize": [c_void_p],
        "BackendExecute": [c_void_p, c_void_p, c_void_p],
    }


class Kind(enum.IntEnum):
    """CUDNN_BACKEND_*_DESCRIPTOR"""

    CONVOLUTION = 1
    ENGINE = 2
    ENGINECFG = 3
    ENGINEHEUR = 4
    EXECUTION_PLAN = 5
    KNOB_CHOICE = 7
    OPERATION_CONVOLUTION_FORWARD = 10
    OPERATION_CONVOLUTION_BACKWARD_FILTER = 11
    OPERATION_CONVOLUTION_BACKWARD_DATA = 12
    OPERATIONGRAPH = 15
    VARIANT_PACK = 16
    TENSOR = 17


class Type(enum.IntEnum):
    """CUDNN_TYPE_*"""

    HANDLE = 0
    DATA_TYPE = 1
    INT64 = 3
    FLOAT = 4
    DOUBLE = 5
    VOID_PTR = 6
    CONVOLUTION_MODE = 7
    HEUR_MODE = 8
    KNOB_TYPE = 9
    NUMERICAL_NOTE = 11
    BACKEND_DESCRIPTOR = 15


class Attribute(enum.IntEnum):
    """CUDNN_ATTR_*"""

    CONVOLUTION_COMP_TYPE = 100
    CONVOLUTION_CONV_MODE = 101
    CONVOLUTION_DILATIONS = 102
    CONVOLUTION_FILTER_STRIDES = 103
    CONVOLUTION_POST_PADDINGS = 104
    CONVOLUTION_PRE_PADDINGS = 105
    CONVOLUTION_SPATIAL_DIMS = 106
    ENGINEHEUR_MODE = 200
    ENGINEHEUR_OPERATION_GRAPH = 201
    ENGINEHEUR_RESULTS = 202
    ENGINECFG_ENGINE = 300
    ENGINECFG_KNOB_CHOICES = 302
    EXECUTION_PLAN_HANDLE = 400
    EXECUTION_PLAN_ENGINE_CONFIG = 401
    EXECUTION_PLAN_WORKSPACE_SIZE = 402
    KNOB_CHOICE_KNOB_TYPE = 600
    KNOB_CHOICE_KNOB_VALUE = 601
    OPERATION_CONVOLUTION_FORWARD_ALPHA = 700
    OPERATION_CONVOLUTION_FORWARD_BETA = 701
    OPERATION_CONVOLUTION_FORWARD_CONV_DESC = 702
    OPERATION_CONVOLUTION_FORWARD_W = 703
    OPERATION_CONVOLUTION_FORWARD_X = 704
    OPERATION_CONVOLUTION_FORWARD_Y = 705
    OPERATION_CONVOLUTION_BWD_DATA_ALPHA = 706
    OPERATION_CONVOLUTION_BWD_DATA_BETA = 707
    OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC = 708
    OPERATION_CONVOLUTION_BWD_DATA_W = 709
    OPERATION_CONVOLUTION_BWD_DATA_DX = 710
    OPERATION_CONVOLUTION_BWD_DATA_DY = 711
    OPERATION_CONVOLUTION_BWD_FILTER_ALPHA = 712
    OPERATION_CONVOLUTION_BWD_FILTER_BETA = 713
    OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC = 714
    OPERATION_CONVOLUTION_BWD_FILTER_DW = 715
    OPERATION_CONVOLUTION_BWD_FILTER_X = 716
    OPERATION_CONVOLUTION_BWD_FILTER_DY = 717
    OPERATIONGRAPH_HANDLE = 800
    OPERATIONGRAPH_OPS = 801
    TENSOR_BYTE_ALIGNMENT = 900
    TENSOR_DATA_TYPE = 901
    TENSOR_DIMENSIONS = 902
    TENSOR_STRIDES = 903
    TENSOR_UNIQUE_ID = 906
    VARIANT_PACK_UNIQUE_IDS = 1000
    VARIANT_PACK_DATA_POINTERS = 1001
    VARIANT_PACK_WORKSPACE = 1003
    ENGINE_GLOBAL_INDEX = 1301
    ENGINE_NUMERICAL_NOTE = 1303


# The other types are enumerations.
C_TYPES: dict[Type, Any] = {Type.INT64: c_int64, Type.FLOAT: c_float, Type.DOUBLE: c_double}
C_TYPES |= dict.fromkeys((Type.HANDLE, Type.VOID_PTR, Type.BACKEND_DESCRIPTOR), c_void_p)

Values = tuple[Any, ...]  # a Type, and then the attribute's elements


class Descriptor:
    def __init__(
        self, library: Cudnn, kind: Kind, attributes: Mapping[Attribute, Values] | None = None
    ) -> None:
        """With `attributes` it is finished; without, it is there for cuDNN to fill."""
        self._library, self._parts = library, attributes  # cuDNN may point into those
        self.pointer = c_void_p()
        library.call("BackendCreateDescriptor", kind, ctypes.byref(self.pointer))
        end = weakref.finalize(self, library.call, "BackendDestroyDescriptor", self.pointer)
        end.atexit = False
        if attributes:
            for attribute, (type_, *values) in attributes.items():
                array = _array(type_, values)
                library.call(
                    "BackendSetAttribute", self.pointer, attribute, type_, len(array), array
                )
            library.call("BackendFinalize", self.pointer)

    def get(self, attribute: Attribute, type_: Type, most: int = 1) -> list[Any]:
        array = _array(type_, [0] * most)
        return array[: self._get(attribute, type_, array)]

    def children(self, attribute: Attribute, kind: Kind, most: int = 1) -> list["Descriptor"]:
        made = [Descriptor(self._library, kind) for _ in range(most)]
        type_ = Type.BACKEND_DESCRIPTOR
        return made[: self._get(attribute, type_, _array(type_, made))]

    def count(self, attribute: Attribute) -> int:
        """Of its children."""
        return self._get(attribute, Type.BACKEND_DESCRIPTOR, None)

    def _get(self, attribute: Attribute, type_: Type, array: Any) -> int:
        count, room = c_int64(), len(array) if array else 0
        answers = room, ctypes.byref(count), array
        self._library.call("BackendGetAttribute", self.pointer, attribute, type_, *answers)
        return count.value


def _array(type_: Type, values: Sequence[Any]) -> Any:
    if type_ is Type.BACKEND_DESCRIPTOR:
        values = [descriptor.pointer for descriptor in values]
    return (C_TYPES.get(type_, c_int) * len(values))(*values)
