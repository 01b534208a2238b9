"""AnnotatedData: augmented images, and the boxes of their objects."""

import os
from random import Random
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

import numpy as np

from mpicaffe.data.batch import Batch
from mpicaffe.data.source import Record, Source
from mpicaffe.data.transformer import Transformer
from mpicaffe.engines.layout import Shape
from mpicaffe.errors import UserError
from mpicaffe.forks.ssd.augment.options import check_transform, report_unused_constraints
from mpicaffe.forks.ssd.augment.pipeline import Augmentation
from mpicaffe.forks.ssd.ground_truth import COLUMNS
from mpicaffe.forks.ssd.label_map import read_label_map
from mpicaffe.forks.ssd.records import OBJECT_COLUMNS, SOURCES, AnnotatedSource, parse_record
from mpicaffe.formats import schema
from mpicaffe.layers.base import Blobs
from mpicaffe.layers.data import Data
from mpicaffe.log import log

_CHECKED_RECORDS = 100_000


class AugmentingTransformer(Transformer):
    """Its "labels" are a row for each object, or one row of -1 if the batch has none."""

    _source: AnnotatedSource

    def __init__(self, param: Any, source: AnnotatedSource, augmentation: Augmentation) -> None:
        self.augmentation = augmentation
        # "labels" has rows to spare, since a change of shape makes the upload wait for the GPU.
        self._capacity = 0
        self.used_rows: WeakKeyDictionary[Batch, int] = WeakKeyDictionary()
        super().__init__(param.transform_param, source, training=param.phase == schema.TRAIN)
        self.is_random = True
        self.geometry |= augmentation.geometry

    def read(self, index: int, seed: int) -> Record:
        pixels, label = self._source.read(index)
        objects = label if self._source.has_boxes else np.empty((0, OBJECT_COLUMNS))
        try:
            scene = self.augmentation(pixels.transpose(1, 2, 0), objects, Random(seed))
        except UserError as error:
            raise UserError(f"{self._source.describe(index)}: {error}") from None
        return Record(scene.image.transpose(2, 0, 1), scene if self._source.has_boxes else label)

    def store_labels(self, batch: Batch, labels: list[Any], placement: np.ndarray) -> None:
        if not self._source.has_boxes:
            return super().store_labels(batch, labels, placement)
        found = [
            self.augmentation.final_objects(scene, self._crop or scene.size, *place)
            for scene, place in zip(labels, placement.tolist(), strict=True)
        ]
        self.store_objects(batch, found)

    def store_objects(self, batch: Batch, found: list[np.ndarray]) -> None:
        """`found` has each image's objects, in the columns of `records`."""
        counts = list(map(len, found))
        used = self.used_rows[batch] = max(1, sum(counts))
        if used > self._capacity:
            self._capacity = 2 * used
        table = batch.array("labels", (1, 1, self._capacity, COLUMNS), np.float32)
        table[...] = -1
        if any(counts):
            rows = table[0, 0, :used]
            rows[:, 0], rows[:, 1:] = np.repeat(range(len(found)), counts), np.concatenate(found)


class AnnotatedData(Data):
    reads = (*Data.reads, "annotated_data_param")
    source_type = AnnotatedSource
    augmentation_type: ClassVar[type[Augmentation]] = Augmentation
    param: Any
    source: AnnotatedSource
    reader: AugmentingTransformer

    def create_transformer(self, source: Source) -> Transformer:
        options = self.param.annotated_data_param
        report_unused_constraints(self, options.batch_sampler)
        self.source.has_boxes |= options.HasField("anno_type")
        SOURCES.setdefault(self.batch_cursor, {})[self.param.name] = self.source
        if path := options.label_map_file:
            if os.path.exists(path):
                self.source.label_map = path, {item.label for item in read_label_map(path)}
            else:  # the fork never opens it
                self.report_ignored(options, ["label_map_file"], f"there is no file {path}")
        return self.augmenting_transformer()

    def augmenting_transformer(self) -> AugmentingTransformer:
        augmentation = self.augmentation(self.param.transform_param)
        return AugmentingTransformer(self.param, self.source, augmentation)

    def augmentation(self, transform: Any) -> Augmentation:
        check_transform(self, transform)
        return self.augmentation_type(transform, self.param.annotated_data_param.batch_sampler)

    def label_shape(self, images: int) -> Shape:
        return (1, 1, 1, COLUMNS) if self.source.has_boxes else (images,)

    def labels_in(self, batch: Batch) -> np.ndarray:
        used = self.reader.used_rows.get(batch)
        return batch["labels"][:, :, :used] if used else batch["labels"]

    def check_records(self) -> None:
        database = self.source.database
        for _, (key, value) in zip(range(_CHECKED_RECORDS), database.items(), strict=False):
            name = database.describe(key)
            self.source.label_of(parse_record(value, name), name)
        if len(database) > _CHECKED_RECORDS:
            log.info(
                "%s: the first %d records' boxes were checked", database.path, _CHECKED_RECORDS
            )

    def _shape_tops(self, top: Blobs, shape: Shape) -> None:
        if top[0].shape != shape:
            top[0].reshape(*shape, layout=self.op.layout)
            if len(top) > 1:
                top[1].reshape(*self.label_shape(shape[0]))
