"""MemoryData: batches from a program's own arrays."""

import math
import zlib
from functools import partial

import numpy as np

from mpicaffe.data.augment.options import FIELDS, refuse
from mpicaffe.data.finite import require_finite
from mpicaffe.errors import format_shape, require
from mpicaffe.layers.base import Blobs, register_layer
from mpicaffe.layers.data_base import DataLayer
from mpicaffe.log import log

_SAMPLES = 64  # records that tell one rank's arrays from another's


@register_layer("MemoryData")
class MemoryData(DataLayer):
    """Nothing is read ahead, because the program may change its arrays between passes.

    Ranks that hold the same arrays take a slice each. Arrays that differ are read whole.
    """

    tops = (2, 2)
    reads = ("memory_data_param",)
    source: np.ndarray
    _labels: np.ndarray
    _fingerprint: int | None = None
    is_shared = False  # until the ranks have found their arrays to agree
    _is_whole: bool | None = None  # unknown until the ranks have compared their arrays

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        options = self.param.memory_data_param
        self.require_options("memory_data_param", "batch_size", "channels", "height", "width")
        refuse(self.param.transform_param, FIELDS, "MemoryData gives its arrays as they are")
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
        self._fingerprint = None

    @property
    def fingerprint(self) -> int | None:
        """Of the arrays, as they were when first asked. None before there are any."""
        if self._fingerprint is None and len(self.source):
            samples = self.source[:: -(-len(self.source) // _SAMPLES)]
            self._fingerprint = zlib.crc32(samples.tobytes(), zlib.crc32(self._labels.tobytes()))
        return self._fingerprint

    @property
    def needs_comparing(self) -> bool:
        return self._is_whole is None and len(self.source) > self.batch_size

    def read_whole(self, whole: bool) -> None:
        """Take in whether the ranks' arrays differ. A single batch is read alike either way."""
        if whole == self._is_whole or len(self.source) == self.batch_size:
            return
        require(
            not self._batches or whole == bool(self._is_whole),
            f'the ranks\' arrays for the layer "{self.param.name}" were found to '
            f"{'differ' if whole else 'be the same'} only after it had begun to read them; "
            "call solver.step(0) after set_input_arrays",
        )
        how = "differ, so each reads all of its own" if whole else "agree, so each reads a slice"
        log.info('The ranks\' arrays for the layer "%s" %s', self.param.name, how)
        self._is_whole, self.is_shared = whole, not whole

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        require(len(self.source), "has no data: call set_input_arrays first")
        start = self._sampler.positions(self._batches).start
        if self._is_whole:
            start = self._sampler.origin // self.context.ranks + self._batches * self.batch_size
        start %= len(self.source)
        rows: slice | np.ndarray = slice(start, start + self.batch_size)
        if start + self.batch_size > len(self.source):  # resumed with another batch_size
            rows = np.arange(start, start + self.batch_size) % len(self.source)
        arrays = [np.ascontiguousarray(array[rows]) for array in (self.source, self._labels)]
        for index in sorted(self.finite_tops):
            require_finite(arrays[index], partial(self._describe, index, start))
        self.copy_to(top, [self.engine.from_host(array) for array in arrays])
        self._batches += 1

    def _describe(self, top: int, start: int, item: int) -> str:
        row, array = (start + item) % len(self.source), ("data", "labels")[top]
        return f"row {row} of the {array} given to set_input_arrays"
