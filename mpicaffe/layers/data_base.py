"""What all data layers share: sharding, exact resume, shuffling and prefetching."""

from collections.abc import Iterable, Mapping, Sequence, Sized
from typing import ClassVar

import numpy as np
from google.protobuf.message import Message

from mpicaffe.data.augment.options import APPEARANCE
from mpicaffe.data.batch import Batch, BatchRequest
from mpicaffe.data.class_names import stored_class_names
from mpicaffe.data.prefetch import Prefetcher
from mpicaffe.data.resizing import resizes_as_nvcaffe
from mpicaffe.data.sampler import EpochSampler, Order, Sampler
from mpicaffe.data.source import Reader, Source
from mpicaffe.data.transformer import Transformer, transform_spec
from mpicaffe.data.workers import Workers
from mpicaffe.engines import operations
from mpicaffe.engines.layout import Shape
from mpicaffe.errors import UserError, require
from mpicaffe.formats import schema
from mpicaffe.layers.base import Blobs, Layer
from mpicaffe.layers.inputs import SourceLayer


class DataLayer(SourceLayer):
    """Gives this rank's slot of each round. `setup` sets `batch_size` and `source`, and seeks."""

    batch_size: int
    source: Sized
    source_name = ""  # its file
    shuffles = False
    reads_once = False  # whether each round is one epoch, as in an exact test
    is_shared = True  # whether the ranks read slices of one sequence of records
    finite_tops: frozenset[int] = frozenset()  # set by the net: those where NaN cannot be meant

    def sample_labels(self, top: int) -> Iterable[float | None]:
        """If that top holds labels: those of the first records and the last, None where missing."""
        return []

    def lacks_labels(self, top: int) -> bool:
        return False

    def class_names(self) -> list[str]:
        """By label, if it knows them."""
        return stored_class_names(self.source_name)

    def expect_readers(self, top: int, readers: Sequence[Layer]) -> None:
        """The net tells it which layers get that top, once they are set up."""

    def check_records(self) -> None:
        """For `mpicaffe check`, once the net is set up: look for faults beyond the first batch."""

    @property
    def position(self) -> int:
        """The records that the job has consumed, however far ahead a thread has read."""
        return self._sampler.consumed(self._batches)

    def seek(self, position: int, turn: int = 0) -> None:
        """To the round that starts at `position`, of which this rank has had `turn` batches."""
        cursor = self.batch_cursor
        slots = self.batch_size, cursor.round_size, cursor.slots
        self._sampler = (
            EpochSampler(0, *slots, len(self.source))
            if self.reads_once
            else Sampler(position, *slots)
        )
        self._batches = turn

    def copy_to(self, top: Blobs, arrays: Sequence[np.ndarray]) -> None:
        for blob, array in zip(top, arrays, strict=True):
            if blob.shape != array.shape:
                blob.reshape(*array.shape)
            blob.values.write()[...] = array

    def require_options(self, message: str, *fields: str) -> None:
        for field in fields:
            require(getattr(getattr(self.param, message), field), f"{message}.{field} is missing")

    def report_moved(self, options: Message, also: Sequence[str] = ("scale",)) -> None:
        fields = ["mean_file", "crop_size", "mirror", *also]
        self.report_ignored(options, fields, "Caffe reads it only from transform_param")

    def report_unused_appearance(self, channels: int) -> None:
        options = self.param.transform_param
        if self.phase != schema.TRAIN and self.param.include:  # otherwise it trains too
            self.report_ignored(options, APPEARANCE, "it is for training")
        elif channels == 1:
            self.report_ignored(options.color_jitter_param, ["saturation", "hue"], "it reads grey")


class PrefetchingLayer(DataLayer):
    """Its `reader` fills batches on the prefetch thread, which starts with the first forward."""

    reader: Reader
    rand_skip = 0
    holds_floats = False  # and so, perhaps, NaN
    is_random = False  # whether it draws for each record
    geometry: Mapping[str, str] = {}  # how it moves pixels at random, in words
    overlays: Sequence["PrefetchingLayer"] = ()  # the earlier layers that it must crop as
    depth = 4  # batches read ahead
    may_use_pool = True
    _prefetcher: Prefetcher | None = None
    _leader: "PrefetchingLayer | None" = None
    _corners: tuple[int, np.ndarray | None] = (-1, None)  # a batch's number, and its crops'

    @property
    def leader(self) -> "PrefetchingLayer":
        """The layer whose random numbers it uses."""
        return self._leader.leader if self._leader else self

    def draw_with(self, other: "PrefetchingLayer") -> None:
        first, second = sorted((self.leader, other.leader), key=lambda layer: layer.index)
        if first is not second:
            second._leader = first

    def scan(self, records: int) -> None:
        """Read the first records as stored, for the errors that they may raise."""
        batch, workers, length = Batch(self.engine), Workers(), len(self.source)
        for start in range(0, records, self.batch_size):
            positions = range(start, start + self.batch_size)
            indices = Order().indices(positions, length)
            self.reader.fill(batch, BatchRequest(positions, indices, 0, workers, self.finite_tops))

    def seek(self, position: int, turn: int = 0) -> None:
        if self._prefetcher:
            self._prefetcher.close()
        self._prefetcher = None
        super().seek(position, turn)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        self._prefetcher = self._prefetcher or self._start_reading()
        with self._prefetcher.next_batch() as batch:
            self._compare_corners(batch)
            self.deliver(batch, top)
        self._batches += 1

    def deliver(self, batch: Batch, top: Blobs) -> None:
        """Copy a filled batch to the tops."""
        raise NotImplementedError

    def _compare_corners(self, batch: Batch) -> None:
        """The net has compared only the first records' sizes."""
        self._corners = self._batches, batch.corners
        for other in self.overlays:
            number, corners = other._corners
            if number != self._batches or corners is None or batch.corners is None:
                continue
            if (apart := np.atleast_2d(corners != batch.corners).any(axis=1)).any():
                raise UserError(
                    f"{self.source_name}: record {batch.indices[apart.argmax()]} (counted from 0) "
                    f"and its partner in {other.source_name} differ in size, and so in their crops"
                )

    def _start_reading(self) -> Prefetcher:
        # These keys leave the layer out, so that sources of equal length stay in step.
        skip = self.batch_cursor.key("skip") % self.rand_skip if self.rand_skip else 0
        order = Order(self.batch_cursor.key("order") if self.shuffles else None, skip)
        workers = Workers(self.engine.threads if self.may_use_pool else 1)
        reader, sampler, key = self.reader, self._sampler, self.leader.random_key()
        length, finite_tops, first = len(self.source), self.finite_tops, self._batches

        def fill(batch: Batch, number: int) -> None:
            positions = sampler.positions(first + number)
            batch.indices = order.indices(positions, length)
            reader.fill(batch, BatchRequest(positions, batch.indices, key, workers, finite_tops))

        batches = [Batch(self.engine) for _ in range(self.depth)]
        return Prefetcher(fill, batches, workers, self.trace)


class TransformingLayer(PrefetchingLayer):
    """Images and labels, through transform_param."""

    tops: ClassVar[tuple[int, float]] = (1, 2)
    op: operations.Transform
    source: Source

    def read_from(self, source: Source, top: Blobs) -> None:
        """The last step of `setup`."""
        options = self.param.transform_param
        if not resizes_as_nvcaffe(options):
            fields = ["allow_upscale", "interpolation_algo_down", "interpolation_algo_up"]
            self.report_ignored(options, fields, "it is for NVCaffe's random resize")
        self.source = source
        self.reader = transformer = self.create_transformer(source)
        self.report_unused_appearance(transformer.shape[0])
        self.is_random, self.geometry = transformer.is_random, transformer.geometry
        self.holds_floats = transformer.holds_floats
        self._mean = self.engine.from_host(transformer.mean.astype(self.engine.dtype, order="C"))
        self.op = self.engine.prepare(transform_spec(options, transformer.shape[0]))
        self._shape_tops(top, (self.batch_size, *transformer.shape))
        self.seek(0)

    def create_transformer(self, source: Source) -> Transformer:
        return Transformer(self.param.transform_param, source, training=self.phase == schema.TRAIN)

    def deliver(self, batch: Batch, top: Blobs) -> None:
        self._shape_tops(top, batch["crops"].shape)
        crops, placement = batch["crops"], batch["placement"]
        self.op.apply(crops, placement, self._mean, top[0].values.write(self.op.layout))
        if len(top) > 1:
            self.copy_to(top[1:], [self.labels_in(batch)])

    def labels_in(self, batch: Batch) -> np.ndarray:
        return batch["labels"]

    def sample_labels(self, top: int) -> Iterable[float | None]:
        return self.source.sample_labels() if top else []

    def lacks_labels(self, top: int) -> bool:
        return top == 1 and all(label is None for label in self.source.sample_labels())

    def report_forced_colors(self) -> None:
        reason = "it is for a database of encoded images"
        self.report_ignored(self.param.transform_param, ["force_color", "force_gray"], reason)

    def _shape_tops(self, top: Blobs, shape: Shape) -> None:
        if top[0].shape != shape:
            top[0].reshape(*shape, layout=self.op.layout)
            if len(top) > 1:
                top[1].reshape(shape[0])
