"""What the converters of single operators work with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mpicaffe.engines.layout import Shape
from mpicaffe.errors import UserError, format_shape, require
from mpicaffe.formats.schema import LayerParameter

FROZEN = {"lr_mult": 0, "decay_mult": 0}
# They matter once a layer is renamed, or trained without the weights.
FILTER_FILLER, MATRIX_FILLER = {"type": "msra"}, {"type": "gaussian", "std": 0.01}


@dataclass(eq=False)
class Layer:
    """A layer, which also stands for its one top. Its name is a wish: others may have it too."""

    param: LayerParameter
    bottoms: Sequence["Layer"]
    shape: Shape
    weights: list[np.ndarray] = field(default_factory=list)
    depends_on_learning: bool = field(init=False)

    def __post_init__(self) -> None:
        learns = bool(self.weights) and not self.param.param
        self.depends_on_learning = learns or any(x.depends_on_learning for x in self.bottoms)

    @property
    def type(self) -> str:
        return self.param.type


Value = Layer | np.ndarray  # what depends on the input, or a constant


@dataclass
class Graph:
    opset: int
    is_ours: bool  # export_onnx wrote it
    budget: int  # how many more values may be computed from the file's constants
    layers: list[Layer] = field(default_factory=list)  # in order, with those that nothing reads

    def spend(self, count: int) -> None:
        self.budget -= count
        require(self.budget >= 0, "computes constants that are far larger than the file")


@dataclass
class Node:
    """One operator, whose input is not all constant."""

    graph: Graph
    kind: str
    name: str  # for its layer
    inputs: list[Value | None]
    attributes: dict[str, Any]
    shape: Shape  # of its result
    is_stored: list[bool]  # for each input: whether the file holds it, and does not compute it
    is_only_reader: list[bool]

    @property
    def x(self) -> Layer:
        return self.blob(0)

    def blob(self, index: int) -> Layer:
        value = self.inputs[index]
        if not isinstance(value, Layer):
            raise UserError(f"its input {index} is a constant, which is not supported there")
        return value

    def constant(self, index: int, default: Any = None) -> Any:
        value = self.inputs[index] if index < len(self.inputs) else None
        require(not isinstance(value, Layer), f"its input {index} must be a constant")
        return default if value is None else value

    def weight(self, index: int) -> np.ndarray:
        return np.asarray(self.constant(index), np.float32)

    def option(self, name: str, index: int, default: Any = None) -> Any:
        """An attribute that later opsets take as an input."""
        return np.asarray(self.attributes.get(name, self.constant(index, default))).tolist()

    def add(
        self,
        kind: str,
        *bottoms: Layer,
        suffix: str = "",
        shape: Shape | None = None,
        weights: Sequence[np.ndarray] = (),
        **options: Any,
    ) -> Layer:
        param = LayerParameter(name=self.name + suffix, type=kind, **options)
        self.graph.layers.append(Layer(param, bottoms, shape or self.shape, list(weights)))
        return self.graph.layers[-1]

    def require_images(self) -> None:
        shape = self.x.shape
        require(len(shape) == 4, f"needs an input with four axes, not {format_shape(shape)}")


def unless_default(default: Any, **options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value != default}


Converter = Callable[[Node], Layer]
CONVERTERS: dict[str, Converter] = {}


def converts(*operators: str) -> Callable[[Converter], Converter]:
    def register(converter: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(operators, converter))
        return converter

    return register
