"""What all data layers share: sharding, exact resume, shuffling and prefetching."""

from collections.abc import Sequence, Sized

import numpy as np
from google.protobuf.message import Message

from mpicaffe.data.batch import Batch, Request
from mpicaffe.data.prefetch import Prefetcher
from mpicaffe.data.resizing import resizes_as_nvcaffe
from mpicaffe.data.sampler import Order, Sampler
from mpicaffe.data.source import Reader, Source
from mpicaffe.data.transformer import Transformer
from mpicaffe.data.workers import Workers
from mpicaffe.engines import operations
from mpicaffe.engines.layout import Shape
from mpicaffe.errors import require
from mpicaffe.formats import schema
from mpicaffe.layers.base import Blobs
from mpicaffe.layers.inputs import SourceLayer


class DataLayer(SourceLayer):
    """Gives this rank's slot of each round. `setup` sets `batch_size` and `source`, and seeks."""

    batch_size: int
    source: Sized

    @property
    def position(self) -> int:
        """The records that the job has consumed, however far ahead a thread has read."""
        return self._sampler.consumed(self._batches)

    def seek(self, position: int) -> None:
        progress = self.progress
        self._sampler = Sampler(position, self.batch_size, progress.round_size, progress.slots)
        self._batches = 0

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


class PrefetchingLayer(DataLayer):
    """Its `reader` fills batches on the prefetch thread, which starts with the first forward."""

    reader: Reader
    shuffles = False
    rand_skip = 0
    depth = 4  # batches read ahead
    may_use_pool = True
    _prefetcher: Prefetcher | None = None

    def seek(self, position: int) -> None:
        if self._prefetcher:
            self._prefetcher.close()
        self._prefetcher = None
        super().seek(position)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        self._prefetcher = self._prefetcher or self._start_reading()
        with self._prefetcher.next_batch() as batch:
            self.deliver(batch, top)
        self._batches += 1

    def deliver(self, batch: Batch, top: Blobs) -> None:
        """Copy a filled batch to the tops."""
        raise NotImplementedError

    def _start_reading(self) -> Prefetcher:
        # These keys leave the layer out, so that sources of equal length stay in step.
        skip = self.progress.key("skip") % self.rand_skip if self.rand_skip else 0
        order = Order(self.progress.key("order") if self.shuffles else None, skip)
        workers = Workers(self.engine.threads if self.may_use_pool else 1)
        reader, sampler, key = self.reader, self._sampler, self.random_key()
        length = len(self.source)

        def fill(batch: Batch, number: int) -> None:
            positions = sampler.positions(number)
            reader.fill(batch, Request(positions, order.indices(positions, length), key, workers))

        batches = [Batch(self.engine) for _ in range(self.depth)]
        return Prefetcher(fill, batches, workers, self.trace)


class TransformingLayer(PrefetchingLayer):
    """Images and labels, through transform_param."""

    tops = (1, 2)
    op: operations.Transform

    def read_from(self, source: Source, top: Blobs) -> None:
        """The last step of `setup`."""
        options = self.param.transform_param
        if not resizes_as_nvcaffe(options):
            fields = ["allow_upscale", "interpolation_algo_down", "interpolation_algo_up"]
            self.report_ignored(options, fields, "it is for NVCaffe's random resize")
        self.source = source
        self.reader = transformer = Transformer(
            options, source, training=self.phase == schema.TRAIN
        )
        self._mean = self.engine.from_host(transformer.mean.astype(self.engine.dtype, order="C"))
        self.op = self.engine.prepare(operations.TransformSpec(options.scale))
        self._shape_tops(top, (self.batch_size, *transformer.shape))
        self.seek(0)

    def deliver(self, batch: Batch, top: Blobs) -> None:
        self._shape_tops(top, batch["crops"].shape)
        crops, placement = batch["crops"], batch["placement"]
        self.op.apply(crops, placement, self._mean, top[0].values.write(self.op.layout))
        if len(top) > 1:
            self.copy_to(top[1:], [batch["labels"]])

    def report_forced_colors(self) -> None:
        reason = "it is for a database of encoded images"
        self.report_ignored(self.param.transform_param, ["force_color", "force_gray"], reason)

    def _shape_tops(self, top: Blobs, shape: Shape) -> None:
        if top[0].shape != shape:
            top[0].reshape(*shape, layout=self.op.layout)
            if len(top) > 1:
                top[1].reshape(shape[0])
