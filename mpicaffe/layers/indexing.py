"""Layers that pick rows by the values of a blob."""

from collections.abc import Sequence

import numpy as np

from mpicaffe.errors import require
from mpicaffe.layers.arrays import add_to_rows
from mpicaffe.layers.base import MANY, Blobs, Saves, register_layer
from mpicaffe.layers.gradients import learn_bias
from mpicaffe.layers.labels import as_indices, refuse_gradient
from mpicaffe.layers.shapes import Rearrangement


@register_layer("Embed")
class Embed(Rearrangement):
    reads = ("embed_param",)
    saves = Saves()
    is_capturable = True

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        options = self.param.embed_param
        require(options.num_output > 0, "num_output is missing")
        require(options.input_dim > 0, "input_dim is missing")
        self.add_parameter(options.input_dim, options.num_output, filler=options.weight_filler)
        if options.bias_term:
            self.add_parameter(options.num_output, filler=options.bias_filler)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        top[0].reshape(*bottom[0].shape, self.param.embed_param.num_output)

    def allows_forced_backward(self, bottom_index: int) -> bool:
        return False

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        table, indices = self.parameter(0), bottom[0].values.read().ravel()
        self._rows = as_indices(self, indices, len(table), "index", "input_dim")
        y = top[0].values.write().reshape(-1, table.shape[1])
        y[...] = table[self._rows]
        if len(self.blobs) > 1:
            y += self.parameter(1)

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        refuse_gradient(self, propagate_down, 0)
        table = self.blobs[0]
        dy = top[0].grads.read().reshape(-1, table.shape[1])
        if self.param_propagate_down[0]:
            add_to_rows(self.xp, table.grads.modify().reshape(table.shape), self._rows, dy)
        learn_bias(self, 1, dy)


@register_layer("BatchReindex")
class BatchReindex(Rearrangement):
    bottoms = (2, 2)
    reads = ()
    saves = Saves()
    is_capturable = True

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        require(
            bottom[0].shape and len(bottom[1].shape) == 1,
            f"needs a batch, and indices with one axis, but {self.describe_bottoms(bottom)}",
        )
        self._layout = bottom[0].layout
        top[0].reshape(bottom[1].count, *bottom[0].shape[1:], layout=self._layout)

    def allows_forced_backward(self, bottom_index: int) -> bool:
        return bottom_index == 0

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        x, indices = bottom[0].values.read(self._layout), bottom[1].values.read()
        self._rows = as_indices(self, indices, len(x), "index", f'"{self.param.bottom[0]}"')
        top[0].values.write(self._layout)[...] = x[self._rows]

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        refuse_gradient(self, propagate_down, 1)
        if propagate_down[0]:
            bottom[0].grads.clear()
            add_to_rows(self.xp, bottom[0].grads.modify(), self._rows, top[0].grads.read())


@register_layer("Filter")
class Filter(Rearrangement):
    """Passes on the samples that its last bottom marks. Each forward sets the tops' batch size."""

    bottoms = (2, MANY)
    tops = (1, MANY)
    reads = ()
    saves = Saves()

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        require(len(top) == len(bottom) - 1, "needs one top for each bottom but the last")
        require(
            all(blob.shape[:1] == (bottom[-1].count,) for blob in bottom),
            "the last bottom must hold one value for each sample of the others, "
            f"but {self.describe_bottoms(bottom)}",
        )
        for source, target in zip(bottom, top, strict=False):
            target.reshape_like(source)

    def allows_forced_backward(self, bottom_index: int) -> bool:
        return bottom_index < len(self.param.top)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        marks = self.engine.to_host(bottom[-1].values.read())
        self._rows = self.engine.from_host(np.flatnonzero(marks))
        for source, target in zip(bottom, top, strict=False):
            layout = source.layout
            target.values.clear()  # so that resizing does not preserve them
            target.reshape(len(self._rows), *source.shape[1:], layout=layout)
            target.values.write(layout)[...] = source.values.read(layout)[self._rows]

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        refuse_gradient(self, propagate_down, len(top))
        for source, wanted, target in zip(bottom, propagate_down, top, strict=False):
            if wanted:
                source.grads.clear()
                source.grads.modify(source.layout)[self._rows] = target.grads.read(source.layout)
