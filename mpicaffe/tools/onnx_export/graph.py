"""What the converters of single layers work with."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from mpicaffe.engines.layout import Shape
from mpicaffe.formats.schema import LayerParameter
from mpicaffe.tools.namer import Namer

OPSET, IR_VERSION = 17, 8
FREE = -1  # in a shape: a size that follows the batch size
END = 2**62  # of any axis
FLOAT, INTEGER = onnx.TensorProto.FLOAT, onnx.TensorProto.INT64


class NeedsFixedSize(Exception):
    """A converter cannot leave a size free."""


def fixed(sizes: Iterable[int]) -> list[int]:
    sizes = list(sizes)
    if FREE in sizes:
        raise NeedsFixedSize
    return sizes


def count(sizes: Sequence[int]) -> int:
    return FREE if FREE in sizes else math.prod(sizes)


@dataclass
class LayerInfo:
    """One layer in the graph."""

    param: LayerParameter
    inputs: list[str]  # the names of the bottoms' values
    shapes: list[Shape]  # of the bottoms
    top_shapes: list[Shape]
    weights: list[np.ndarray]
    layer: Any  # the net's own, for what it has worked out from its options

    @property
    def x(self) -> str:
        return self.inputs[0]

    @property
    def shape(self) -> Shape:
        return self.shapes[0]

    def axis(self, index: int) -> int:
        return index % len(self.shape)


class Graph:
    """Values are names. An array or a number in their place becomes a float constant."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.scope = ""  # the layer being converted
        # By value: the names of its axes whose size depends on the data.
        self.varying: dict[str, dict[int, str]] = {}
        self.fresh = Namer(reserved).take

    def constant(self, value: Any, dtype: type = np.float32) -> str:
        name = self.fresh(f"{self.scope}/constant")
        self.constants.append(onnx.numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def integers(self, *values: int) -> str:
        return self.constant(values, np.int64)

    def several(self, outputs: int, kind: str, *inputs: Any, **attributes: Any) -> list[str]:
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        results = [self.fresh(f"{self.scope}/{kind}") for _ in range(outputs)]
        self.nodes.append(onnx.helper.make_node(kind, names, results, results[0], **attributes))
        return results

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        return self.several(1, kind, *inputs, **attributes)[0]

    def affine(self, x: str, scale: float, shift: float = 0) -> str:
        x = x if scale == 1 else self.op("Mul", x, scale)
        return self.op("Add", x, shift) if shift else x

    def reshape(self, x: str, old: Shape | None, new: Shape) -> str:
        if old == new:
            return x
        if new.count(FREE) > 1:
            raise NeedsFixedSize
        return self.op("Reshape", x, self.integers(*new), allowzero=int(0 in new))

    def cut(self, x: str, first_axis: int, starts: Sequence[int], stops: Sequence[int]) -> str:
        axes = range(first_axis, first_axis + len(starts))
        return self.op("Slice", x, *(self.integers(*each) for each in (starts, stops, axes)))

    def pad_axes(self, x: str, axes: int, wanted: int) -> str:
        """Append axes of size 1, so that `x` broadcasts from the front."""
        return self.op("Unsqueeze", x, self.integers(*range(axes, wanted))) if axes < wanted else x


Converter = Callable[[Graph, LayerInfo], str | list[str]]  # gives the value of each top
CONVERTERS: dict[str, Converter] = {}


def converts(*layer_types: str) -> Callable[[Converter], Converter]:
    def register(converter: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(layer_types, converter))
        return converter

    return register
