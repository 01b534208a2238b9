"""Data and ImageData with `pad`, which takes the place of the first convolution's."""

from typing import Any

from mpicaffe.core.blob import Blob
from mpicaffe.data.augment.options import refuse
from mpicaffe.data.batch import Batch
from mpicaffe.data.datums import DatumSource
from mpicaffe.data.source import Source
from mpicaffe.errors import require
from mpicaffe.layers import data
from mpicaffe.layers.base import Blobs
from mpicaffe.layers.data_base import TransformingLayer
from mpicaffe.tools import preprocessing


class _Padding(TransformingLayer):
    param: Any

    def read_from(self, source: Source, top: Blobs) -> None:
        options = self.param.transform_param
        self._pad, self._inner = options.pad, Blob(self.engine)
        if isinstance(source, DatumSource) and not source.is_encoded(0):
            reason = "Intel Caffe pads only encoded images; crop_pad pads before a random crop"
            self.report_ignored(options, ["pad"], reason)
            self._pad = 0
        if self._pad and options.mean_value:
            reason = "Intel Caffe's pad rounds to whole numbers; crop_pad pads before a random crop"
            refuse(options, ["std_value"], reason)
        super().read_from(source, [self._inner, *top[1:]])
        self._shape_padded(top[0])

    def deliver(self, batch: Batch, top: Blobs) -> None:
        super().deliver(batch, [self._inner, *top[1:]])
        self._shape_padded(top[0])
        pad, layout, (height, width) = self._pad, self._inner.layout, self._inner.shape[2:]
        images, padded = self._inner.values.read(layout), top[0].values.write(layout)
        if pad and self.param.transform_param.mean_value:  # the fork made it for nets of integers
            images = self.xp.rint(images)
        padded[...] = 0
        padded[:, :, pad : pad + height, pad : pad + width] = images

    def _shape_padded(self, blob: Blob) -> None:
        inner = self._inner
        shape = (*inner.shape[:2], *(size + 2 * self._pad for size in inner.shape[2:]))
        if blob.shape != shape:
            blob.reshape(*shape, layout=inner.layout)


class Data(_Padding, data.Data):
    pass


class ImageData(_Padding, data.ImageData):
    pass


class Preprocessing(preprocessing.Preprocessing):
    def learn(self, layer: Any) -> None:
        require(
            not layer.transform_param.pad,
            "pad in transform_param works only in its data layer; give a deploy net, "
            "with that pad in the first convolution",
        )
        super().learn(layer)
