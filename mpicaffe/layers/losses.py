"""Losses that compare class scores with labels."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar

import numpy as np

from mpicaffe.core.storage import Storage
from mpicaffe.engines.layout import Layout
from mpicaffe.engines.operations.softmax import SoftmaxSpec
from mpicaffe.errors import format_shape, require
from mpicaffe.formats import binaryproto
from mpicaffe.formats.schema import HingeLossParameter, LossParameter
from mpicaffe.layers.base import Blobs, Layer, Saves, register_layer
from mpicaffe.layers.labels import LabelledLayer, count_labels, refuse_gradient
from mpicaffe.layers.needs import Needs

# The least probability whose logarithm is taken: Caffe has two.
_SOFTMAX_FLOOR = float(np.finfo(np.float32).tiny)
_FLOOR = 1e-20


def fixed_divisor(
    options: LossParameter,
    batch: int,
    labels: int,
    default: int = LossParameter.VALID,
    *,
    is_weighted: bool = False,
) -> int | None:
    """What a summed loss is divided by, or None if that depends on the labels' values."""
    mode = default
    if options.HasField("normalization"):
        mode = options.normalization
    elif options.HasField("normalize"):
        mode = LossParameter.VALID if options.normalize else LossParameter.BATCH_SIZE
    if mode == LossParameter.VALID and (is_weighted or options.HasField("ignore_label")):
        return None
    return (
        1 if mode == LossParameter.NONE else max(1, batch if mode == options.BATCH_SIZE else labels)
    )


def divisor(layer: Layer, fixed: int | None, counted: np.ndarray) -> np.ndarray | int:
    """What this rank divides its summed loss by, given that the solver averages over ranks.

    `counted` says whether, or how much, each label counts.
    """
    if fixed:
        return fixed
    total, parts = count_labels(layer, counted.sum())
    layer.valid_labels = total
    return ((total + (total == 0)) / parts).astype(layer.engine.dtype)


def refuse_smoothing(layer: Layer) -> None:
    """For the other layers that read `loss_param`."""
    require(not layer.param.loss_param.label_smoothing, "only SoftmaxWithLoss has label_smoothing")


class _ClassLoss(LabelledLayer):
    tops: ClassVar[tuple[int, float]] = (1, 1)
    is_loss = True
    saves = Saves()
    is_capturable = True
    _layout = Layout.C_ORDER  # of the scores and their gradient

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        self.match_labels(bottom, None)
        self._batch = max(1, self.score_shape[0])
        top[0].reshape()

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        refuse_gradient(self, propagate_down, *range(1, len(bottom)))
        if propagate_down[0]:
            dx = bottom[0].grads.write(self._layout).reshape(self.score_shape)
            self.differentiate(top[0].grads.read(), dx)

    def differentiate(self, weight: np.ndarray, dx: np.ndarray) -> None:
        raise NotImplementedError

    def scores(self, bottom: Blobs) -> np.ndarray:
        return bottom[0].values.read(self._layout).reshape(self.score_shape)


@register_layer("SoftmaxWithLoss")
class SoftmaxWithLoss(_ClassLoss):
    """Class weights and smoothing are as in PyTorch: a class's weight multiplies its part of the
    target, and the labels' weights take the place of their count.
    """

    tops = (1, 2)  # the second is the probabilities
    reads: ClassVar[tuple[str, ...]] = ("softmax_param", "loss_param")
    smoothing = 0.0
    _weights: np.ndarray | None = None
    _divides_by_weights = False

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self.smoothing = self.param.loss_param.label_smoothing
        require(0 <= self.smoothing <= 1, "label_smoothing must be between 0 and 1")
        if weights := self.param.softmax_param.class_weight:
            self.set_weights(weights, "class_weight")
            require(any(weights), "class_weight: all are 0, so no label would count")
            self._divides_by_weights = True

    def set_weights(self, weights: Sequence[float], origin: str) -> None:
        """`origin` is the field or the file that has them."""
        require(self._weights is None, f"give class_weight or {origin}, not both")
        require(
            all(0 <= weight < math.inf for weight in weights),
            f"{origin}: each weight must be finite, and at least 0",
        )
        self._weights = self.engine.from_host(np.array(weights, self.engine.dtype))
        self._origin = origin

    @property
    def class_axis(self) -> int:
        return self.param.softmax_param.axis

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        self.match_labels(bottom, self.class_axis)
        outer, classes, inner = self.score_shape
        if self._weights is not None:
            count = len(self._weights)
            require(count == classes, f"{self._origin}: has {count} weights for {classes} classes")
        self.fixed_divisor = fixed_divisor(
            self.param.loss_param, outer, outer * inner, is_weighted=self._divides_by_weights
        )
        # Only along the channels is `score_shape` a view of either layout.
        layout = bottom[0].layout if bottom[0].axis(self.class_axis) == 1 else Layout.C_ORDER
        self._softmax = self.engine.prepare(SoftmaxSpec(self.score_shape, 1, layout))
        self._layout = self._softmax.layout
        top[0].reshape()
        if len(top) > 1:
            top[1].reshape(*bottom[0].shape)

    def needs_of_ranks(self) -> Needs:
        return Needs.NOTHING if self.fixed_divisor else Needs.LABEL_COUNTS

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        self._probabilities = self._room_for_probabilities()
        self._softmax.forward(self.scores(bottom), self._probabilities)
        self._picks, counted = self.read_labels(bottom, self.param.loss_param)
        weights = counted if self._weights is None else self._weights[self._picks[1]] * counted
        self._counted, self._label_weights = counted, weights
        self._divisor = self.find_divisor(counted, weights)
        self.losses = 0 - self._likelihoods(bottom) * weights  # each label's, undivided
        if self.smoothing:
            terms = self.xp.log(self.xp.maximum(self._probabilities, _SOFTMAX_FLOOR))
            terms *= self._spread()
            self.losses = (1 - self.smoothing) * self.losses - terms.sum(axis=1) * counted
        top[0].values.write()[...] = self.losses.sum() / self._divisor
        if len(top) > 1:
            top[1].values.write()[...] = self._probabilities.reshape(top[1].shape)

    def differentiate(self, weight: np.ndarray, dx: np.ndarray) -> None:
        if not self.smoothing:
            self._errors(self._label_weights * (weight / self._divisor), dx)
            return
        # The probabilities times the sum of the targets, less the targets.
        spread, kept = self._spread(), self._label_weights.astype(dx.dtype) * (1 - self.smoothing)
        self.xp.multiply(self._probabilities, (kept + spread.sum())[:, None], out=dx)
        dx -= spread
        dx[self._picks] -= kept
        dx *= (self._counted * (weight / self._divisor))[:, None]

    def find_divisor(self, counted: np.ndarray, weights: np.ndarray) -> np.ndarray | int:
        return divisor(self, self.fixed_divisor, weights if self._divides_by_weights else counted)

    @cached_property
    def _storage(self) -> Storage:
        return Storage(self.engine)

    def _room_for_probabilities(self) -> np.ndarray:
        self._storage.clear()  # so that resizing does not preserve them
        self._storage.resize(self.score_shape)
        return self._storage.write(self._layout)

    def _spread(self) -> np.ndarray:
        """The target that smoothing gives each class, whatever the label, as a column."""
        classes, weights = self.score_shape[1], self._weights
        if weights is None:
            weights = self.xp.ones(classes, self.engine.dtype)
        return (weights * (self.smoothing / classes))[:, None]

    def _likelihoods(self, bottom: Blobs) -> np.ndarray:
        """A logarithm for each label."""
        self._picked = self._probabilities[self._picks]
        return self.xp.log(self.xp.maximum(self._picked, _SOFTMAX_FLOOR))

    def _errors(self, factors: np.ndarray, dx: np.ndarray) -> None:
        """The gradient of each label's loss, times its factor."""
        self.xp.multiply(self._probabilities, factors[:, None], out=dx)
        dx[self._picks] = (self._picked - 1) * factors


@register_layer("InfogainLoss")
class InfogainLoss(SoftmaxWithLoss):
    """Row `label` of a matrix weighs the logarithms of all the softmax's probabilities."""

    bottoms = (2, 3)
    reads = ("infogain_loss_param", "loss_param")

    @property
    def class_axis(self) -> int:
        return self.param.infogain_loss_param.axis

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        refuse_smoothing(self)
        options = self.param.infogain_loss_param
        if len(bottom) == 3:
            self.report_ignored(options, ["source"], "the third bottom is the matrix")
            return
        require(options.source, "give the matrix as source, or as a third bottom")
        matrix = binaryproto.read_blob(options.source)
        self._matrix = self.engine.from_host(matrix.astype(self.engine.dtype))

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        super().reshape(bottom, top)
        classes, found = self.score_shape[1], self.describe_bottoms(bottom)
        if len(bottom) == 2:
            source = self.param.infogain_loss_param.source
            found += f", {source} holds {format_shape(self._matrix.shape)}"
        count = bottom[2].count if len(bottom) == 3 else self._matrix.size
        require(count == classes**2, f"needs a {classes}x{classes} matrix, but {found}")

    def _likelihoods(self, bottom: Blobs) -> np.ndarray:
        matrix = bottom[2].values.read() if len(bottom) == 3 else self._matrix
        self._gains = matrix.reshape(self.score_shape[1], -1)[self._picks[1]].swapaxes(1, 2)
        terms = self.xp.log(self.xp.maximum(self._probabilities, _FLOOR))
        terms *= self._gains
        return terms.sum(axis=1)

    def _errors(self, factors: np.ndarray, dx: np.ndarray) -> None:
        self.xp.multiply(self._probabilities, self._gains.sum(axis=1, keepdims=True), out=dx)
        dx -= self._gains
        dx *= factors[:, None]


@register_layer("MultinomialLogisticLoss")
class MultinomialLogisticLoss(_ClassLoss):
    """Its first bottom holds probabilities."""

    reads = ()

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        self._picks, _ = self.read_labels(bottom)
        self._picked = self.xp.maximum(self.scores(bottom)[self._picks], _FLOOR)
        top[0].values.write()[...] = 0 - self.xp.log(self._picked).sum() / self._batch

    def differentiate(self, weight: np.ndarray, dx: np.ndarray) -> None:
        dx[...] = 0
        dx[self._picks] = -weight / self._batch / self._picked


@register_layer("HingeLoss")
class HingeLoss(_ClassLoss):
    """One against all: the label's score should be above 1, and the others below -1."""

    reads = ("hinge_loss_param",)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        scores, (self._picks, _) = self.scores(bottom), self.read_labels(bottom)
        self._misses = misses = 1 + scores
        misses[self._picks] = 1 - scores[self._picks]
        self.xp.maximum(misses, 0, out=misses)
        top[0].values.write()[...] = (misses**2 if self._squared else misses).sum() / self._batch

    def differentiate(self, weight: np.ndarray, dx: np.ndarray) -> None:
        slopes = 2 * self._misses if self._squared else self._misses > 0
        self.xp.multiply(slopes, weight / self._batch, out=dx)
        dx[self._picks] *= -1

    @property
    def _squared(self) -> bool:
        return self.param.hinge_loss_param.norm == HingeLossParameter.L2
