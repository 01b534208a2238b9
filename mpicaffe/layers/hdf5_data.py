"""HDF5Data and HDF5Output: blobs from and to HDF5 files."""

import os
from collections.abc import Sequence

import numpy as np

from mpicaffe.data.batch import Batch
from mpicaffe.data.hdf5_source import Hdf5Source
from mpicaffe.data.hdf5_writer import append_rows
from mpicaffe.errors import require
from mpicaffe.layers.base import MANY, Blobs, Layer, register_layer
from mpicaffe.layers.data_base import PrefetchingLayer
from mpicaffe.log import log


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


@register_layer("HDF5Output")
class HDF5Output(Layer):
    """The first forward starts the file, and each later one adds its rows."""

    bottoms = (2, 2)
    tops = (0, 0)
    reads = ("hdf5_output_param",)

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self._path = self.param.hdf5_output_param.file_name
        require(self._path, "hdf5_output_param.file_name is missing")
        folder = os.path.dirname(self._path) or "."
        require(os.path.isdir(folder), f"{self._path}: cannot be written: there is no {folder}")
        rank, ranks = self.progress.slots.start, self.progress.slots.step
        if ranks > 1:
            stem, suffix = os.path.splitext(self._path)
            log.warning("Each rank writes its rows of %s to %s.rankN%s", self._path, stem, suffix)
            self._path = f"{stem}.rank{rank}{suffix}"
        self._has_begun = False

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        data, label = ((*blob.shape, 1)[0] for blob in bottom)
        require(data == label, f"its bottoms differ in their rows: {self.describe_bottoms(bottom)}")

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        arrays: dict[str, np.ndarray] = {}
        for name, blob in zip(("data", "label"), bottom, strict=True):
            padded = blob.shape + (1,) * (4 - len(blob.shape))  # Caffe writes four axes
            arrays[name] = self.engine.to_host(blob.values.read()).reshape(padded)
        append_rows(self._path, arrays, start=not self._has_begun)
        self._has_begun = True

    def allows_forced_backward(self, bottom_index: int) -> bool:
        return False

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        pass
