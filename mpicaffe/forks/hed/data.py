"""ImageLabelmapData: images with maps of their edges."""

import numpy as np

from mpicaffe.data.batch import Batch
from mpicaffe.data.images import read_image
from mpicaffe.data.label_maps import LabelMapSource
from mpicaffe.engines.layout import Shape
from mpicaffe.layers.base import Blobs
from mpicaffe.layers.label_map_data import LabelMapLayer


class _EdgeSource(LabelMapSource):
    """A map is a picture, in which grey values from 128 on are edges."""

    interpolation = crop_interpolation = "LINEAR"

    def read_map(self, index: int, image_size: Shape) -> np.ndarray:
        return read_image(self.labels.path(index), color=False)

    def padding_label(self, subject: str) -> int:
        return 0  # no edge


class ImageLabelmapData(LabelMapLayer):
    reads = ("image_data_param", "transform_param")
    crops_tests_at_random = True

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self.read_from(_EdgeSource(self.read_list_options("image_data_param")), top)

    def labels_in(self, batch: Batch) -> np.ndarray:
        return batch["labels"] >= 128
