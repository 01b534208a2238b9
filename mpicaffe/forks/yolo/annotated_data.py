"""MobileNet-YOLO's AnnotatedData: SSD's with changing sizes, a jitter, and labels for YOLO."""

import copy
from collections.abc import Sequence
from random import Random
from typing import Any

import numpy as np

from mpicaffe.core.cursor import BatchCursor, random_key
from mpicaffe.data.batch import Batch, BatchRequest
from mpicaffe.engines.layout import Shape
from mpicaffe.errors import require
from mpicaffe.forks.ssd import annotated_data as ssd
from mpicaffe.forks.ssd.augment.pipeline import Augmentation
from mpicaffe.forks.ssd.augment.sampling import CropSampler, spread
from mpicaffe.forks.ssd.augment.scene import Size
from mpicaffe.forks.ssd.records import BOX, DIFFICULT, LABEL, AnnotatedSource
from mpicaffe.forks.yolo import labels
from mpicaffe.formats import schema
from mpicaffe.layers.needs import Needs

_BATCHES_PER_SIZE = 10


class Jitter(CropSampler):
    """One crop, whatever the objects."""

    most = 1

    def __init__(self, amount: float, keeps_shape: bool) -> None:
        self._amount, self._keeps_shape = amount, keeps_shape

    def find(self, boxes: np.ndarray, size: Size, rng: Random) -> np.ndarray:
        strength, *draws = (rng.random() for _ in range(5))
        amount = self._amount * (0 if strength < 0.2 else 0.5 if strength < 0.4 else 1)
        sides = spread(np.array([draws[0], draws[0 if self._keeps_shape else 1]]), 1 - amount, 1)
        near = (1 - sides) * draws[2:]
        return np.concatenate([near, near + sides])[None]


class JitteredAugmentation(Augmentation):
    def __init__(self, options: Any, amount: float) -> None:
        super().__init__(options)
        pads = any(each.resize_mode == each.FIT_LARGE_SIZE_AND_PAD for each in options.resize_param)
        self._samplers = [Jitter(amount, keeps_shape=pads)]
        self.geometry["yolo_data_jitter"] = f"{amount:g}"


class MultiScaleTransformer(ssd.AugmentingTransformer):
    """It has an augmentation for each resize_param, and takes one for each batch."""

    def __init__(
        self,
        param: Any,
        source: AnnotatedSource,
        augmentations: Sequence[Augmentation],
        cursor: BatchCursor,
    ) -> None:
        super().__init__(param, source, augmentations[0])
        self._augmentations, self._cursor = augmentations, cursor
        self._chances = [resize.prob for resize in param.transform_param.resize_param]
        self._labelling = param.annotated_data_param

    def fill(self, batch: Batch, request: BatchRequest) -> None:
        if len(self._augmentations) > 1:
            # A size lasts for whole iterations, or ranks would wait for the one with the largest.
            unit = 1 if self._cursor.is_test else self._cursor.round_size
            records = max(1, round(_BATCHES_PER_SIZE / unit)) * unit * len(request.positions)
            rng = Random(random_key(request.key, "size", request.positions.start // records))
            (self.augmentation,) = rng.choices(self._augmentations, self._chances)
        super().fill(batch, request)

    def store_objects(self, batch: Batch, found: list[np.ndarray]) -> None:
        if not self._labelling.yolo_data_type:
            return super().store_objects(batch, found)
        if not self._labelling.train_diffcult:
            found = [objects[objects[:, DIFFICULT] == 0] for objects in found]
        shape = len(found), 1, max(labels.ROWS, *map(len, found)), labels.COLUMNS
        table = batch.array("labels", shape, np.float32)
        table[...] = 0
        for rows, objects in zip(table[:, 0], found, strict=True):
            near, far = np.hsplit(objects[:, BOX], 2)
            columns = objects[:, LABEL] - 1, (near + far) / 2, far - near
            rows[: len(objects)] = np.column_stack(columns)


class AnnotatedData(ssd.AnnotatedData):
    def augmenting_transformer(self) -> ssd.AugmentingTransformer:
        options, transform = self.param.annotated_data_param, self.param.transform_param
        require(options.yolo_data_type in (0, 1), "yolo_data_type must be 0 or 1")
        require(
            0 <= options.yolo_data_jitter < 1, "yolo_data_jitter must be at least 0, and below 1"
        )
        require(
            self.source.has_boxes or not options.yolo_data_type,
            f"yolo_data_type is 1, but the records of {self.source_name} have no boxes",
        )
        if options.batch_sampler:
            self.report_ignored(options, ["yolo_data_jitter"], "a batch_sampler takes its place")
        if not options.yolo_data_type:
            self.report_ignored(options, ["train_diffcult"], "it is for yolo_data_type: 1")
        augmentations = [self.augmentation(each) for each in _one_for_each_size(transform)]
        return MultiScaleTransformer(self.param, self.source, augmentations, self.batch_cursor)

    def needs_of_ranks(self) -> Needs:
        has_sizes = len(self.param.transform_param.resize_param) > 1
        return Needs.WHOLE_BATCH if has_sizes else Needs.NOTHING

    def label_shape(self, images: int) -> Shape:
        if self.param.annotated_data_param.yolo_data_type:
            return images, 1, labels.ROWS, labels.COLUMNS
        return super().label_shape(images)

    def augmentation(self, transform: Any) -> Augmentation:
        plain = super().augmentation(transform)
        options = self.param.annotated_data_param
        # The fork's default jitter would crop a test's images too.
        is_wanted = self.phase == schema.TRAIN or options.HasField("yolo_data_jitter")
        if is_wanted and options.yolo_data_jitter and not options.batch_sampler:
            return JitteredAugmentation(transform, options.yolo_data_jitter)
        return plain


def _one_for_each_size(transform: Any) -> list[Any]:
    """Copies of a transform_param that SSD could read."""
    if len(transform.resize_param) < 2:
        return [transform]
    chances = [resize.prob for resize in transform.resize_param]
    require(
        min(chances) >= 0 and abs(sum(chances) - 1) <= 0.01,
        f"the prob of the {len(chances)} resize_param must be shares that add up to 1, "
        f"not {' + '.join(f'{chance:g}' for chance in chances)}",
    )
    copies = [copy.deepcopy(transform) for _ in chances]
    for index, each in enumerate(copies):
        del each.resize_param[index + 1 :]
        del each.resize_param[:index]
        each.resize_param[0].ClearField("prob")
    return copies
