"""DenseImageData: images with a class for each pixel."""

from typing import Any

from mpicaffe.data.augment.options import refuse
from mpicaffe.data.label_maps import LabelMapSource
from mpicaffe.errors import require
from mpicaffe.formats import schema
from mpicaffe.layers.base import Blobs
from mpicaffe.layers.label_map_data import LabelMapLayer


class DenseImageData(LabelMapLayer):
    reads = ("dense_image_data_param", "transform_param")
    crops_tests_at_random = True
    param: Any

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        options = self.read_list_options("dense_image_data_param")
        self.report_ignored(options, ["mean_file"], "SegNet reads it only from transform_param")
        require(
            bool(options.crop_height) == bool(options.crop_width),
            "give both crop_height and crop_width, or neither",
        )
        transform, factor = self.transform_options(), options.label_divide_factor
        refuse(transform, ["crop_pad"], "unlike SegmentationData, it has no label for the margin")
        require(factor, "label_divide_factor must be at least 1")
        require(
            factor == 1 or not (transform.crop_size or transform.crop_h or transform.crop_w),
            "a crop needs a label_divide_factor of 1",
        )
        self.read_from(LabelMapSource(options, shrink=factor), top)

    def transform_options(self) -> schema.TransformationParameter:
        options, transform = self.param.dense_image_data_param, schema.TransformationParameter()
        transform.CopyFrom(self.param.transform_param)
        transform.mirror |= options.mirror
        if options.crop_height:
            require(
                not (transform.crop_size or transform.crop_h or transform.crop_w),
                "give a crop here or in transform_param, not both",
            )
            transform.crop_h, transform.crop_w = options.crop_height, options.crop_width
        return transform
