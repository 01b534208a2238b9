"""HDF5Output: the rows of all batches, in one HDF5 file."""

import os
from collections.abc import Sequence

import numpy as np

from mpicaffe.data.hdf5_writer import append_rows, keep_rows
from mpicaffe.errors import require
from mpicaffe.layers.base import Blobs, Layer, register_layer
from mpicaffe.layers.needs import LayerState, Needs
from mpicaffe.log import log


class _Rows(LayerState):
    """A resumed job drops the rows after its snapshot, and writes them again."""

    is_needed = True

    def __init__(self, path: str, *, is_writer: bool) -> None:
        self.has_begun = False
        self._path, self._is_writer = path, is_writer

    def save(self) -> int:
        return keep_rows(self._path) if self._is_writer and self.has_begun else 0

    def load(self, saved: int) -> str | None:
        self.has_begun = saved > 0
        if self._is_writer and saved and (count := keep_rows(self._path, saved)) < saved:
            log.warning(
                "%s has only %d of the %d rows that it had at the snapshot; the next follow those",
                *(self._path, count, saved),
            )
        return None

    def resume_unsaved(self) -> None:
        self.has_begun = True


@register_layer("HDF5Output")
class HDF5Output(Layer):
    """The first forward starts the file, and each later one adds its rows. Rank 0 writes."""

    bottoms = (2, 2)
    tops = (0, 0)
    reads = ("hdf5_output_param",)

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self._path = self.param.hdf5_output_param.file_name
        require(self._path, "hdf5_output_param.file_name is missing")
        folder = os.path.dirname(self._path) or "."
        self._is_writer = self.context.communicator.rank == 0
        require(
            os.path.isdir(folder) or not self._is_writer,
            f"{self._path}: cannot be written: there is no {folder}",
        )
        self._rows = _Rows(self._path, is_writer=self._is_writer)

    def needs_of_ranks(self) -> Needs:
        return Needs.EARLIER_BATCHES if self.batch_cursor.is_test else Needs.OTHER_RANKS

    def create_state(self) -> LayerState:
        return self._rows

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        data, label = ((*blob.shape, 1)[0] for blob in bottom)
        require(data == label, f"its bottoms differ in their rows: {self.describe_bottoms(bottom)}")

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        own: dict[str, np.ndarray] = {}
        for name, blob in zip(("data", "label"), bottom, strict=True):
            padded = blob.shape + (1,) * (4 - len(blob.shape))  # Caffe writes four axes
            own[name] = self.engine.to_host(blob.values.read()).reshape(padded)
        batches = [own] if self.batch_cursor.is_test else self.context.communicator.all_gather(own)
        for arrays in batches if self._is_writer else ():
            append_rows(self._path, arrays, start=not self._rows.has_begun)
            self._rows.has_begun = True

    def allows_forced_backward(self, bottom_index: int) -> bool:
        return False

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        pass
