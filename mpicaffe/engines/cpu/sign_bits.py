"""Which lanes of a vector are positive, as one bit for each. A ReLU's backward needs no more."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from mpicaffe.engines.cpu import vector_ir
from mpicaffe.engines.cpu.simd import LANES, Vector

BITS = np.dtype(np.uint16)


@intrinsic
def to_bits(typing: Any, mask: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.zext(builder.bitcast(values[0], ir.IntType(LANES)), vector_ir.I32)

    return types.uint32(mask), emit


@intrinsic
def to_mask(typing: Any, bits: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        own = ir.Constant(vector_ir.vector_type(vector_ir.I32), [1 << i for i in range(LANES)])
        lanes = builder.and_(vector_ir.broadcast(builder, values[0]), own)
        return builder.icmp_unsigned("==", lanes, own)

    return Vector(types.boolean)(types.uint32), emit
