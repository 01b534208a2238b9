"""ImageLabelmapData: images with maps of their edges."""

import numpy as np

from mpicaffe.data.images import read_image
from mpicaffe.data.label_maps import LabelMapSource
from mpicaffe.data.source import Record
from mpicaffe.engines.layout import Shape
from mpicaffe.layers.base import Blobs
from mpicaffe.layers.label_map_data import LabelMapLayer


class _EdgeSource(LabelMapSource):
    """A map is a picture, in which grey values from 128 on are edges."""

    interpolation = "LINEAR"

    def read_map(self, index: int, image_size: Shape) -> np.ndarray:
        return read_image(self.labels.path(index), color=False)

    def read(self, index: int) -> Record:
        pixels, label = super().read(index)
        return Record(pixels, label._replace(values=label.values >= 128))


class ImageLabelmapData(LabelMapLayer):
    reads = ("image_data_param", "transform_param")
    crops_tests_at_random = True

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self.read_from(_EdgeSource(self.read_list_options("image_data_param")), top)
