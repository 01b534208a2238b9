"""BatchNorm. Its first three blobs are decayed sums: of means, of variances, and of ones.

The forks' forms add a learned gain and shift. NVCaffe's keeps averages, so that its third blob
is 1. Their options have been through net/build/fork_options.py.
"""

from collections.abc import Sequence
from types import EllipsisType
from typing import ClassVar

import numpy as np

from mpicaffe.core.blob import Blob
from mpicaffe.engines import operations
from mpicaffe.errors import require
from mpicaffe.formats import schema
from mpicaffe.layers.base import Blobs, Layer, Saves, register_layer
from mpicaffe.layers.batch_norm_ranks import BatchNormOverRanks
from mpicaffe.layers.gradients import can_move, pass_on
from mpicaffe.layers.needs import Needs

STATISTICS = 3  # blobs

# The parts of the batch that are normalised apart, each with its operation.
Groups = list[tuple[slice | EllipsisType, operations.BatchNorm]]


class BatchNormBase(Layer):
    """The arithmetic and the fusions. A subclass says which blobs hold what."""

    bottoms = (1, 1)
    tops: ClassVar[tuple[int, float]] = (1, 1)
    op: operations.BatchNorm
    works_in_place = True
    saves = Saves(bottoms=1)
    is_capturable = True
    eps: float
    measures: bool  # whether it normalises with the batch's own statistics
    affine: range  # the indexes of its gain and shift, if it has them
    group_size = 0  # of the images that are measured together, if that is not all

    def allocate(self, bottom: Blob) -> int:
        """For `setup`. Returns the number of channels."""
        channels = _channels(bottom)
        self.mean, self.variance, self._ones, self._zeros = (
            self.engine.zeros(channels) for _ in range(4)
        )
        self._ones += 1
        return channels

    def row(self, index: int) -> np.ndarray:
        """A parameter with one axis, whatever its blob's shape."""
        return self.parameter(index).reshape(-1)

    def recall(self) -> None:
        """Set `mean` and `variance`, before a pass that does not measure them."""

    def record(self, samples: int) -> None:
        """Take note of `mean` and `variance`, which were measured on so many values each."""

    @property
    def is_affine(self) -> bool:
        return bool(self.affine)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        self._groups = self.prepare(bottom, relu=False)
        self.op = self._groups[0][1]
        top[0].reshape(*bottom[0].shape, layout=self.op.layout, dtype=self.op.format.dtype)

    def prepare(self, bottom: Blobs, *, relu: bool) -> Groups:
        channels = len(self.mean)
        require(
            bottom[0].count and _channels(bottom[0]) == channels,
            f"{self.describe_bottoms(bottom)}, but the statistics are for {channels} channels",
        )
        images, *rest = bottom[0].shape if len(bottom[0].shape) > 1 else (bottom[0].count, 1)
        size = self.group_size * self.measures or images
        require(
            images % size == 0,
            f"stats_batch_size {size} must divide the batch, but {self.describe_bottoms(bottom)}",
        )
        spec = operations.BatchNormSpec((size, *rest), self.eps, self.measures, relu)
        return [
            (slice(start, start + size) if size < images else ..., self._prepare(spec))
            for start in range(0, images, size)
        ]

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        self.normalize(self._groups, bottom[0], top[0], self)

    def normalize(
        self, groups: Groups, source: Blob, target: Blob, learner: Layer, addend: Blob | None = None
    ) -> None:
        """`learner` holds gain and shift, if there are any: this layer, or a Scale. With an
        `addend`, which needs one operation that `can_add`, the result is max(0, it + the addend).
        """
        indexes = self._affine_indexes(learner)
        affine: list[np.ndarray] = [learner.parameter(index).reshape(-1) for index in indexes]
        gain, shift = [*affine, *(self._ones, self._zeros)[len(affine) :]]
        form = self.op.format
        if not self.measures:
            self.recall()
        x = source.values.read(*form)
        addends = [addend.values.read(*form)] if addend else []
        y = target.values.write(*form)
        for images, op in groups:
            op.forward(x[images], self.mean, self.variance, gain, shift, y[images], *addends)
            if self.measures:
                self.record(source.count // len(groups) // len(gain) * self._ranks)

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if propagate_down[0] or self.is_affine:
            self.differentiate(self._groups, top[0], bottom[0], self)
        if not propagate_down[0] and self.is_affine:
            bottom[0].grads.clear()

    def differentiate(self, groups: Groups, target: Blob, source: Blob, learner: Layer) -> None:
        form, gradient = self.op.format, target.grads
        # The operation multiplies dy by the gain, and is quickest if dx is dy.
        if self.is_affine or can_move(gradient, source.grads):
            pass_on(gradient, source.grads, form)
            gradient = source.grads
        dy, dx = gradient.modify(*form), source.grads.write(*form)
        x = source.values.read(*form)
        sums = [op.backward(x[images], dy[images], dx[images]) for images, op in groups]
        self.learn(learner, sums)

    def learn(self, learner: Layer, sums: Sequence[tuple[np.ndarray, np.ndarray]]) -> None:
        """Add each group's gradients of gain and shift to the parameters'."""
        indexes = self._affine_indexes(learner)
        for index, parts in zip(indexes, zip(*sums, strict=True), strict=False):
            if learner.param_propagate_down[index]:
                with learner.parameter_gradient(index) as total:
                    total.reshape(-1)[...] = sum(parts[1:], parts[0])

    def _affine_indexes(self, learner: Layer) -> range:
        return self.affine if learner is self else range(len(learner.blobs))

    def needs_of_ranks(self) -> Needs:
        return Needs.OTHER_RANKS if self._ranks > 1 else Needs.NOTHING

    @property
    def _ranks(self) -> int:
        """How many ranks pool their statistics. In a test, ranks run unequal numbers of batches."""
        spans_ranks = self.context.sync_batch_norm and self.measures and self.phase == schema.TRAIN
        return self.context.ranks if spans_ranks else 1

    def _prepare(self, spec: operations.BatchNormSpec) -> operations.BatchNorm:
        if self._ranks > 1:
            return BatchNormOverRanks(spec, self.context)
        return self.engine.prepare(spec)


@register_layer("BatchNorm")
class BatchNorm(BatchNormBase):
    reads = ("batch_norm_param",)

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        options = self.param.batch_norm_param
        if options.HasField("use_global_stats"):
            self.measures = not options.use_global_stats
        else:
            self.measures = self.phase == schema.TRAIN
        self.statistic_count = STATISTICS * self.measures
        self.keeps_averages = options.scale_bias
        self.eps, self.group_size = options.eps, options.stats_batch_size
        self._settle_multipliers()
        channels = self.allocate(bottom[0])
        for size in (channels, channels, 1):
            self.add_parameter(size)
        if options.scale_bias or options.HasField("use_weight_bias"):
            name = "scale_filler" if options.scale_bias else "filler"
            ones = schema.FillerParameter(value=1)
            filler = getattr(options, name) if options.HasField(name) else ones  # type: ignore[arg-type]
            self.add_parameter(channels, filler=filler)
            if options.bias_term:
                self.add_parameter(channels, filler=options.bias_filler)
        self.affine = range(STATISTICS, len(self.blobs))

    def recall(self) -> None:
        means, variances, weight = (self.parameter(index) for index in range(STATISTICS))
        share = (weight != 0) / (weight + (weight == 0))
        self.mean[...], self.variance[...] = means * share, variances * share

    def record(self, samples: int) -> None:
        running = [self.parameter(index) for index in range(STATISTICS)]
        kept = self.param.batch_norm_param.moving_average_fraction
        correction = samples / max(samples - 1, 1)
        self.op.track((self.mean, self.variance), running, kept, correction, self.keeps_averages)

    def _settle_multipliers(self) -> None:
        specs = self.param.param
        require(
            not any(spec.lr_mult for spec in specs[:STATISTICS]),
            "its statistics are not learned: each param needs lr_mult: 0",
        )
        while len(specs) < STATISTICS:
            specs.add(lr_mult=0)


def _channels(blob: Blob) -> int:
    return blob.shape[1] if len(blob.shape) > 1 else 1
