"""MemoryData: batches from a program's own arrays."""

import math

import numpy as np

from mpicaffe.errors import format_shape, require
from mpicaffe.layers.base import Blobs, register_layer
from mpicaffe.layers.data_base import DataLayer


@register_layer("MemoryData")
class MemoryData(DataLayer):
    """Nothing is read ahead, because the program may change its arrays between passes."""

    tops = (2, 2)
    reads = ("memory_data_param",)
    source: np.ndarray
    _labels: np.ndarray

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        options = self.param.memory_data_param
        self.require_options("memory_data_param", "batch_size", "channels", "height", "width")
        self.batch_size = options.batch_size
        self._shape = (options.channels, options.height, options.width)
        self.source = self._labels = np.empty(0)
        top[0].reshape(self.batch_size, *self._shape)
        top[1].reshape(self.batch_size)
        self.seek(0)

    def reset(self, data: np.ndarray, labels: np.ndarray) -> None:
        """Read from these arrays, not from copies. Only the first ones keep a restored position."""
        data, labels = np.asarray(data), np.asarray(labels)
        require(data.dtype.kind in "fiub" and labels.dtype.kind in "fiub", "expected numbers")
        require(
            data.shape[1:] == self._shape,
            f"the data have the shape {format_shape(data.shape)}, "
            f"but memory_data_param asks for Nx{format_shape(self._shape)}",
        )
        require(
            labels.shape[:1] == data.shape[:1] and math.prod(labels.shape[1:]) == 1,
            f"expected {len(data)} labels, but they have the shape {format_shape(labels.shape)}",
        )
        require(
            len(data) and len(data) % self.batch_size == 0,
            f"the {len(data)} records are not a multiple of batch_size {self.batch_size}",
        )
        if len(self.source):
            self.seek(0)
        self.source, self._labels = data, labels.reshape(-1, 1, 1, 1)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        require(len(self.source), "has no data: call set_input_arrays first")
        start = self._sampler.positions(self._batches).start % len(self.source)
        rows: slice | np.ndarray = slice(start, start + self.batch_size)
        if start + self.batch_size > len(self.source):  # resumed with another batch_size
            rows = np.arange(start, start + self.batch_size) % len(self.source)
        arrays = (np.ascontiguousarray(array[rows]) for array in (self.source, self._labels))
        self.copy_to(top, [self.engine.from_host(array) for array in arrays])
        self._batches += 1
