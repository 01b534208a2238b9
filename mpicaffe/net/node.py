"""A layer with its blobs."""

from dataclasses import dataclass, field
from functools import cached_property

from mpicaffe.core.blob import Blob
from mpicaffe.engines.layout import Shape
from mpicaffe.layers.base import Layer


@dataclass(eq=False)
class Node:
    layer: Layer
    bottom: list[Blob]
    top: list[Blob]
    loss_weights: list[float]  # one for each top
    propagate_down: list[bool] = field(default_factory=list)  # one for each bottom
    shaped_for: list[Shape] | None = None

    @cached_property
    def name(self) -> str:
        return self.layer.param.name

    @property
    def in_place(self) -> bool:
        return len(self.top) == len(self.bottom) == 1 and self.top[0] is self.bottom[0]

    @property
    def needs_reshape(self) -> bool:
        return self.layer.always_reshapes or self.shaped_for != [b.shape for b in self.bottom]

    @property
    def backward_flops(self) -> int:
        layer = self.layer
        gradients = any(self.propagate_down) + any(layer.param_propagate_down[:1])
        return gradients * layer.needs_backward * layer.forward_flops

    def reshape(self) -> None:
        self.layer.reshape(self.bottom, self.top)
        self.shaped_for = [blob.shape for blob in self.bottom]
