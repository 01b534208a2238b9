"""Data: batches of this rank's records from an LMDB."""

from mpicaffe.data.databases import open_database
from mpicaffe.data.datums import DatumSource
from mpicaffe.data.prefetch import Prefetcher
from mpicaffe.data.sampler import Sampler
from mpicaffe.data.transformer import Transformer
from mpicaffe.engines import operations
from mpicaffe.errors import located, require
from mpicaffe.formats import schema
from mpicaffe.layers.base import Blobs, register_layer
from mpicaffe.layers.inputs import SourceLayer
from mpicaffe.log import log


@register_layer("Data")
class Data(SourceLayer):
    tops = (1, 2)
    reads = ("data_param", "transform_param")
    op: operations.Transform

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        options, transform = self.param.data_param, self.param.transform_param
        self._check_options()
        self.batch_size = options.batch_size
        self.source = DatumSource(open_database(options.source))
        if self.source.database.backend == "LMDB" and options.backend != options.LMDB:
            log.warning("%s is an LMDB, and is read as one without backend: LMDB", options.source)
        self._transformer = Transformer(transform, training=self.phase == schema.TRAIN)
        record = self.source.read(0)
        with located(self.source.describe(0)):
            shape = self._transformer.crop_shape(record.pixels.shape)
        self._mean = self._transformer.mean(shape[0]).astype(self.engine.dtype)
        self.op = self.engine.prepare(operations.TransformSpec(transform.scale))
        top[0].reshape(self.batch_size, *shape, layout=self.op.layout)
        if len(top) > 1:
            top[1].reshape(self.batch_size)
        self._prefetcher: Prefetcher | None = None
        self.seek(0)

    @property
    def position(self) -> int:
        """The records that the job has consumed, however far ahead the thread has read."""
        return self._sampler.consumed(self._batches)

    def seek(self, position: int) -> None:
        if self._prefetcher:
            self._prefetcher.close()
        progress = self.progress
        self._sampler = Sampler(position, self.batch_size, progress.round_size, progress.slots)
        self._batches = 0
        self._prefetcher = None

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        self._prefetcher = self._prefetcher or self._start_reading()
        with self._prefetcher.next_batch() as batch:
            if batch.crops.shape != top[0].shape:
                require(len(batch.crops[0]) == len(self._mean), "the records differ in channels")
                top[0].reshape(*batch.crops.shape, layout=self.op.layout)
            self.op.apply(
                batch.crops, batch.placement, self._mean, top[0].values.write(self.op.layout)
            )
            if len(top) > 1:
                top[1].values.write()[...] = batch.labels
        self._batches += 1

    def _start_reading(self) -> Prefetcher:
        transformer, source, sampler = self._transformer, self.source, self._sampler
        key = self.random_key()
        return Prefetcher(
            lambda batch, number: transformer.fill(batch, source, sampler.positions(number), key),
            self.param.data_param.prefetch,
            self.trace,
        )

    def _check_options(self) -> None:
        options = self.param.data_param
        require(options.source, "data_param.source is missing")
        require(options.batch_size, "data_param.batch_size is missing")
        require(options.prefetch, "data_param.prefetch must be at least 1")
        moved = ["scale", "mean_file", "crop_size", "mirror"]
        self.report_ignored(options, moved, "Caffe reads it only from transform_param")
        self.report_ignored(options, ["rand_skip"], "Caffe's Data layer never skips")
        reason = "it is for encoded images"
        self.report_ignored(options, ["force_encoded_color"], reason)
        self.report_ignored(self.param.transform_param, ["force_color", "force_gray"], reason)
