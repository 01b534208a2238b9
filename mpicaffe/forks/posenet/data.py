"""Data, with each record's labels in the `float_data` beside its pixels."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from mpicaffe.data.batch import Batch
from mpicaffe.data.databases import Database
from mpicaffe.data.datums import DatumSource, unpack_datum
from mpicaffe.data.source import Record, Source, Stack
from mpicaffe.data.transformer import Transformer
from mpicaffe.errors import UserError
from mpicaffe.formats import schema
from mpicaffe.layers import data
from mpicaffe.layers.base import Blobs


class _Poses(DatumSource):
    """The first record says how many labels each has. With none, it is Caffe's source."""

    def __init__(self, database: Database, color: bool | None = None) -> None:
        super().__init__(database, color)
        self.width = self.floats_beside_pixels()

    def read(self, index: int) -> Record:
        if not self.width:
            return super().read(index)
        key, value = self.database.item(index)
        datum, name = self.datum(key, value), self.database.describe(key)
        labels = np.array(datum.float_data)
        if len(labels) != self.width:
            raise UserError(
                f"{name}: has {len(labels)} labels in float_data, and the first record {self.width}"
            )
        if not np.isfinite(labels).all():
            raise UserError(f"{name}: has a label in float_data that is not finite")
        return Record(unpack_datum(datum, name, color=self._color).pixels, labels)

    def read_stack(self, indices: list[int]) -> Stack | None:
        return None if self.width else super().read_stack(indices)


class _Transformer(Transformer):
    def store_labels(self, batch: Batch, labels: list[Any], placement: np.ndarray) -> None:
        batch.array("labels", (len(labels), len(labels[0]), 1, 1), np.float64)[..., 0, 0] = labels


class Data(data.Data):
    source_type = _Poses
    source: _Poses

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        super().setup(bottom, top)
        if self.source.width and len(top) > 1:
            top[1].reshape(self.batch_size, self.source.width, 1, 1)

    def check_labels(self, source: DatumSource) -> None:
        """It reads what Caffe's layer would miss."""

    def create_transformer(self, source: Source) -> Transformer:
        kind = _Transformer if self.source.width else Transformer
        return kind(self.param.transform_param, source, training=self.phase == schema.TRAIN)

    def sample_labels(self, top: int) -> Iterable[float | None]:
        return [] if self.source.width else super().sample_labels(top)

    def lacks_labels(self, top: int) -> bool:
        return not self.source.width and super().lacks_labels(top)
