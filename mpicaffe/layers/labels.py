"""What layers that read labels or indices from a blob share."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from mpicaffe.engines.base import ErrorTemplate
from mpicaffe.errors import UserError, require
from mpicaffe.formats.schema import AccuracyParameter, LossParameter
from mpicaffe.layers.base import Blobs, Layer

# An index that picks each label's score, and which labels count.
Picks = tuple[tuple[np.ndarray, ...], np.ndarray]


def as_indices(layer: Layer, values: np.ndarray, count: int, noun: str, of: str) -> np.ndarray:
    """Whole numbers below `count`. As in Caffe, fractions are cut off."""
    fits = (values > -1) & (values < count)
    layer.engine.refuse(~fits, values, out_of_range(layer, noun, count, of))
    return values.astype(np.intp)


def out_of_range(layer: Layer, noun: str, count: int, of: str) -> ErrorTemplate:
    place = f'layer "{layer.param.name}" ({layer.param.type})'
    return ErrorTemplate(f"the {noun} ", f" is outside the range 0 to {count - 1} of {of}", place)


def refuse_gradient(layer: Layer, propagate_down: Sequence[bool], *bottoms: int) -> None:
    for index in bottoms:
        if propagate_down[index]:
            raise UserError(
                f'"{layer.param.bottom[index]}" can have no gradient; '
                "set propagate_down: false for it"
            )


def count_labels(layer: Layer, counts: np.ndarray) -> tuple[np.ndarray, int]:
    """`counts` over the whole batch, and the number of ranks that have a part of it."""
    context, parts = layer.context, layer.batch_cursor.parts
    if parts == 1:
        return counts, 1
    layer.batch_cursor.has_pooled = True
    own, batch = layer.engine.to_host(counts), context.rank // parts
    totals = np.zeros((context.ranks // parts, *np.shape(own)))
    totals[batch] = own
    context.communicator.all_reduce(totals.reshape(-1))
    return layer.engine.from_host(totals[batch, ...]), parts


class LabelledLayer(Layer):
    bottoms: ClassVar[tuple[int, float]] = (2, 2)

    def allows_forced_backward(self, bottom_index: int) -> bool:
        return bottom_index == 0

    def match_labels(self, bottom: Blobs, axis: int | None) -> None:
        """Sets `score_shape`: the counts before, along and after the class axis.

        With no axis, each of a sample's values is a class.
        """
        if axis is None:
            self.score_shape = (*bottom[0].around(0)[1:], 1)
        else:
            self.score_shape = bottom[0].around(axis)
        outer, classes, inner = self.score_shape
        require(classes, f"has no classes: {self.describe_bottoms(bottom)}")
        require(
            outer * inner == bottom[1].count,
            f"needs {outer * inner} labels, one for each prediction, "
            f"but {self.describe_bottoms(bottom)}",
        )

    def read_labels(
        self, bottom: Blobs, options: LossParameter | AccuracyParameter | None = None
    ) -> Picks:
        labels = self.labels(bottom)
        if options is not None and options.HasField("ignore_label"):
            return self.pick(labels, self.xp.trunc(labels) != options.ignore_label)
        return self.pick(labels)

    def labels(self, bottom: Blobs) -> np.ndarray:
        return bottom[1].values.read().reshape(self.score_shape[::2])

    def pick(self, labels: np.ndarray, counted: np.ndarray | None = None) -> Picks:
        xp, (outer, classes, inner) = self.xp, self.score_shape
        if counted is None:
            counted = xp.ones(labels.shape, bool)
        else:
            labels = xp.where(counted, labels, 0)
        labels = as_indices(self, labels, classes, "label", f'"{self.param.bottom[0]}"')
        return (xp.arange(outer)[:, None], labels, xp.arange(inner)), counted
