"""MultiBoxLoss: matches priors with objects, mines negatives, and sums box and class losses."""

from collections.abc import Sequence
from itertools import compress
from typing import Any, ClassVar, NamedTuple

import numpy as np

from mpicaffe.errors import UserError, require
from mpicaffe.forks.ssd import confidence, ground_truth, mining
from mpicaffe.forks.ssd.boxes import Coding, is_outside
from mpicaffe.forks.ssd.ground_truth import Objects
from mpicaffe.forks.ssd.head import HeadReader
from mpicaffe.forks.ssd.matching import UNMATCHED, Matches, match
from mpicaffe.forks.ssd.records import limit_labels
from mpicaffe.formats.schema import LossParameter
from mpicaffe.layers.base import Blobs
from mpicaffe.layers.labels import count_labels, refuse_gradient
from mpicaffe.layers.losses import refuse_smoothing
from mpicaffe.layers.needs import Needs

_SLAB = 1 << 16  # scores that are worked on at a time, to stay in a core's cache


class _Positives(NamedTuple):
    rows: np.ndarray  # image * priors + prior
    slots: np.ndarray  # which of the prior's boxes
    objects: np.ndarray

    def pick(self, which: np.ndarray) -> "_Positives":
        return _Positives(*(column[which] for column in self))


class MultiBoxLoss(HeadReader):
    """Its bottoms are box codes, class scores, priors and labels. Boxes are handled on the host."""

    param: Any
    bottoms: ClassVar[tuple[int, float]] = (4, 4)
    tops = (1, 1)
    reads = ("multibox_loss_param", "loss_param")
    is_loss = True

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self.options = options = self.param.multibox_loss_param
        if not self.param.propagate_down:
            self.param.propagate_down.extend(index < 2 for index in range(len(bottom)))
        self.coding = Coding(options.code_type, not options.encode_variance_in_target)
        self.background = ground_truth.signed(options.background_label_id)
        self.is_softmax = options.conf_loss_type == options.SOFTMAX
        self._confidence = (confidence.Softmax if self.is_softmax else confidence.Logistic)(self.xp)
        self._mining = _mining_type(options)
        self._normalization = _normalization(self.param.loss_param)
        _check(options, self.background, self._mining)
        refuse_smoothing(self)
        self.report_ignored(self.param.loss_param, ["ignore_label"], "MultiBoxLoss does not use it")
        self.report_ignored(options.nms_param, ["eta"], "mining keeps one threshold")

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        self.measure_head(bottom)
        if bottom[3].shape[-1:] != (ground_truth.COLUMNS,):
            found = self.describe_bottoms(bottom)
            raise UserError(f"its fourth bottom must have 8 numbers for each box, but {found}")
        limit_labels(self, 3, self.label_limit(), self.background)
        top[0].reshape()

    def label_limit(self) -> int | None:
        """What a box's label must be below, if anything."""
        options = self.options
        return None if options.map_object_to_agnostic and options.share_location else self.classes

    def needs_of_ranks(self) -> Needs:
        return Needs.LABEL_COUNTS if self._normalization == LossParameter.VALID else Needs.NOTHING

    def allows_forced_backward(self, bottom_index: int) -> bool:
        return bottom_index < 2

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        objects, codes = self._objects(bottom), self.read_codes(bottom[0])
        scores = bottom[1].values.read().reshape(-1, self.classes)
        anchors = self.anchors(bottom)
        matches, positives = self._match(bottom, codes, anchors, objects)
        box_losses, box_slopes = self._box_losses(bottom, codes, anchors, objects, positives)
        negatives = None
        if self._mining != self.options.NONE:
            hardness = self._hardness(scores, positives, objects.labels, box_losses)
            chosen = self._mine(bottom, codes, objects, matches, hardness)
            negatives = np.flatnonzero(chosen & (matches.objects == UNMATCHED))
            if self._mining == self.options.HARD_EXAMPLE:
                kept = chosen.ravel()[positives.rows]
                positives = positives.pick(kept)
                box_losses, box_slopes = box_losses[kept], box_slopes[kept]
        labels = objects.labels[positives.objects]
        class_loss = self._class_loss(scores, positives.rows, labels, negatives)
        weight, self._divisor = self.options.loc_weight, self._find_divisor(len(labels))
        self._box_rows = positives.rows * self.box_classes + positives.slots
        self._box_slopes = (weight * box_slopes).astype(self.engine.dtype)
        # As in the fork, a part that gets no gradient is left out of the loss too.
        parts = compress((weight * float(box_losses.sum()), class_loss), self.param.propagate_down)
        top[0].values.write()[...] = sum(parts) / self._divisor

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        refuse_gradient(self, propagate_down, *range(2, len(bottom)))
        factor, from_host = top[0].grads.read() / self._divisor, self.engine.from_host
        parts = (
            (from_host(self._box_rows), from_host(self._box_slopes)),
            (self._class_rows, self._class_slopes),
        )
        for index, (rows, slopes) in enumerate(parts):
            if propagate_down[index]:
                gradient = bottom[index].grads.write().reshape(-1, slopes.shape[1])
                gradient[...] = 0
                gradient[rows] = slopes * factor

    def read_objects(self, bottom: Blobs) -> Objects:
        return ground_truth.read_objects(self.on_host(bottom[3], -1), self.batch)

    def background_hardness(self, scores: np.ndarray) -> np.ndarray:
        """How wrong each row of scores is, if its prior shows no object."""
        if self.background < 0:
            return self._confidence.against(scores, self.xp.zeros_like(scores[:, :1]))
        return self._confidence.against(scores, scores[:, self.background, None])

    def _objects(self, bottom: Blobs) -> Objects:
        options, objects = self.options, self.read_objects(bottom)
        ground_truth.check_labels(objects, self.label_limit(), self.background)
        if options.map_object_to_agnostic:
            objects = objects._replace(labels=np.full_like(objects.labels, self.background + 1))
        return objects if options.use_difficult_gt else objects.pick(~objects.difficult)

    def _match(
        self, bottom: Blobs, codes: np.ndarray, anchors: np.ndarray, objects: Objects
    ) -> tuple[Matches, _Positives]:
        """The positives are in the order of their slots. The matches are those of the last."""
        options = self.options
        if options.use_prior_for_matching or options.share_location:
            boxes = anchors if options.use_prior_for_matching else self._predicted(bottom, codes)
            matches, rows, found = self._match_boxes(boxes, objects)
            slots = np.zeros_like(found) if options.share_location else objects.labels[found]
            return matches, _Positives(rows, slots, found)
        parts = []
        for label in np.union1d(objects.labels, [0]):  # never none
            own = np.flatnonzero(objects.labels == label)
            boxes = self._predicted(bottom, codes, label)
            matches, rows, found = self._match_boxes(boxes, objects.pick(own))
            parts.append((rows, np.full_like(rows, label), own[found]))
        return matches, _Positives(*map(np.concatenate, zip(*parts, strict=True)))

    def _match_boxes(
        self, boxes: np.ndarray, objects: Objects
    ) -> tuple[Matches, np.ndarray, np.ndarray]:
        """With the rows that are matched, and their objects."""
        options = self.options
        ignored: Any = np.zeros((1, self.prior_count), bool)
        if options.ignore_cross_boundary_bbox:
            ignored = is_outside(boxes).any(axis=2)
        threshold = np.inf if options.match_type == options.BIPARTITE else options.overlap_threshold
        matches = match(self.engine, boxes, objects, self.batch, threshold, ignored)
        rows = np.flatnonzero(matches.objects >= 0)
        return matches, rows, matches.objects.ravel()[rows]

    def _predicted(self, bottom: Blobs, codes: np.ndarray, slot: int = 0) -> np.ndarray:
        return self.coding.decode(codes[:, :, slot], *self.read_priors(bottom))

    def _box_losses(
        self,
        bottom: Blobs,
        codes: np.ndarray,
        anchors: np.ndarray,
        objects: Objects,
        positives: _Positives,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each positive's loss, and its slopes."""
        options, (images, priors) = self.options, np.divmod(positives.rows, self.prior_count)
        starts = anchors[images % len(anchors), priors]
        variances = self.read_priors(bottom)[1][priors]
        predicted = codes[images, priors, positives.slots]
        errors = predicted - self.coding.encode(objects.boxes[positives.objects], starts, variances)
        if options.bp_inside:
            if not options.use_prior_for_matching:
                starts = self.coding.decode(predicted, starts, variances)
            errors[is_outside(starts)] = 0
        if options.encode_variance_in_target:
            errors /= variances  # the fork leaves this factor out of the slopes
        slopes = errors if options.loc_loss_type == options.L2 else np.clip(errors, -1, 1)
        return (slopes * (errors - slopes / 2)).sum(axis=1), slopes

    def _hardness(
        self, scores: np.ndarray, positives: _Positives, labels: np.ndarray, box_losses: np.ndarray
    ) -> np.ndarray:
        engine = self.engine
        step = max(1, len(scores) if engine.on_device else _SLAB // self.classes)
        slabs = (scores[start : start + step] for start in range(0, len(scores), step))
        hardness = np.concatenate([engine.to_host(self.background_hardness(s)) for s in slabs])
        if self._mining == self.options.HARD_EXAMPLE:
            rows, true = map(engine.from_host, (positives.rows, labels[positives.objects]))
            losses = self._confidence.against(scores[rows], scores[rows, true][:, None])
            hardness[positives.rows] = engine.to_host(losses) + box_losses
        hardness[np.isnan(hardness)] = np.inf  # mined, so that the loss shows it
        return hardness.reshape(self.batch, self.prior_count)

    def _mine(
        self,
        bottom: Blobs,
        codes: np.ndarray,
        objects: Objects,
        matches: Matches,
        hardness: np.ndarray,
    ) -> np.ndarray:
        """A mask of the chosen priors. An image without objects has none."""
        options = self.options
        if self._mining == options.MAX_NEGATIVE:
            eligible = (matches.objects == UNMATCHED) & (matches.overlaps < options.neg_overlap)
            matched = np.count_nonzero(matches.objects >= 0, axis=1).astype(np.float32)
            counts = np.minimum(matched * options.neg_pos_ratio, self.prior_count).astype(np.intp)
        else:
            eligible = np.ones(hardness.shape, bool)
            counts = options.sample_size * np.isin(np.arange(self.batch), objects.images)
        if (candidates := self.candidates(bottom)) is not None:
            eligible &= candidates
        if not (options.HasField("nms_param") and options.nms_param.nms_threshold > 0):
            return mining.hardest(hardness, eligible, counts)
        by_priors = options.use_prior_for_nms
        boxes = self.read_priors(bottom)[0] if by_priors else self._predicted(bottom, codes)
        return mining.hardest_apart(hardness, eligible, counts, boxes, options.nms_param)

    def _class_loss(
        self, scores: np.ndarray, rows: np.ndarray, labels: np.ndarray, negatives: np.ndarray | None
    ) -> np.ndarray:
        """Of the matched `rows` and the mined `negatives`, or else of all priors."""
        self._class_rows: Any = slice(None)
        if negatives is not None:
            self._class_rows = self.engine.from_host(np.concatenate([rows, negatives]))
            if self.background >= 0:
                labels = np.concatenate([labels, np.full_like(negatives, self.background)])
            rows = np.arange(len(labels))
        elif self.is_softmax:
            true = np.full(len(scores), self.background)
            true[rows] = labels  # of several for one prior, the last
            rows, labels = np.arange(len(scores)), true
        targets = self.engine.from_host(rows), self.engine.from_host(labels)
        loss, self._class_slopes = self._confidence.loss_and_slopes(
            scores[self._class_rows], targets
        )
        return loss

    def _find_divisor(self, matches: int) -> float:
        """Of this rank's part of the batch, since the solver averages the parts' losses."""
        if self._normalization == LossParameter.VALID:
            total, parts = count_labels(self, self.engine.from_host(np.array([float(matches)])))
            # A batch without matches has a loss all the same, which a test's mean includes.
            self.valid_labels = self.xp.maximum(total[0], 1)
            return float(self.engine.to_host(self.valid_labels)) / parts
        sizes = {
            LossParameter.FULL: self.batch * self.prior_count,
            LossParameter.BATCH_SIZE: self.batch,
        }
        return max(1, sizes.get(self._normalization, 1))


def _normalization(options: LossParameter) -> Any:
    if options.HasField("normalize") and not options.HasField("normalization"):
        return LossParameter.VALID if options.normalize else LossParameter.BATCH_SIZE
    return options.normalization


def _mining_type(options: Any) -> int:
    if not options.HasField("do_neg_mining"):
        return options.mining_type
    if not options.HasField("mining_type"):
        return options.MAX_NEGATIVE if options.do_neg_mining else options.NONE
    require(
        options.do_neg_mining == (options.mining_type != options.NONE),
        "do_neg_mining and mining_type disagree; give only mining_type",
    )
    return options.mining_type


def _check(options: Any, background: int, mining_type: int) -> None:
    classes = options.num_classes
    require(classes, "num_classes is missing")
    least = 0 if options.conf_loss_type == options.SOFTMAX else -1
    require(
        least <= background < classes,
        f"background_label_id {options.background_label_id} is not among the {classes} classes",
    )
    require(
        options.share_location or mining_type == options.NONE,
        "share_location: false needs mining_type: NONE",
    )
    require(
        not options.map_object_to_agnostic or classes == background + 2 <= 2,
        "map_object_to_agnostic needs num_classes: 2 and background_label_id: 0",
    )
    require(options.neg_pos_ratio >= 0, "neg_pos_ratio must not be negative")
    require(
        mining_type != options.HARD_EXAMPLE or options.sample_size > 0,
        "sample_size must be positive",
    )
