"""HDF5Data: blobs from HDF5 files."""

from mpicaffe.data.batch import Batch
from mpicaffe.data.hdf5_source import Hdf5Source
from mpicaffe.errors import require
from mpicaffe.layers.base import MANY, Blobs, register_layer
from mpicaffe.layers.data_base import PrefetchingLayer


@register_layer("HDF5Data")
class HDF5Data(PrefetchingLayer):
    tops = (1, MANY)
    reads = ("hdf5_data_param", "transform_param")
    holds_floats = True
    source: Hdf5Source

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        options = self.param.hdf5_data_param
        self.require_options("hdf5_data_param", "source", "batch_size")
        require(not self.param.HasField("transform_param"), "HDF5Data takes no transform_param")
        self.batch_size, self.shuffles = options.batch_size, options.shuffle
        self.source_name = options.source
        self.source = self.reader = source = Hdf5Source(
            options.source, self.param.top, self.engine.dtype, shuffled=options.shuffle
        )
        for blob, shape in zip(top, source.row_shapes, strict=True):
            blob.reshape(self.batch_size, *shape)
        self.seek(0)

    def deliver(self, batch: Batch, top: Blobs) -> None:
        self.copy_to(top, [batch[name] for name in self.param.top])

    def sample_labels(self, top: int) -> list[float]:
        return self.source.sample_labels(top)
