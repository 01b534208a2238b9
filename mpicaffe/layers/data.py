"""Data, ImageData and VideoData: images from a database, a list of files or a video."""

from typing import ClassVar

from mpicaffe.data.databases import open_database
from mpicaffe.data.datums import DatumSource
from mpicaffe.data.image_source import ImageSource
from mpicaffe.data.record_kinds import DATUM, kind_of
from mpicaffe.data.video_source import VideoSource
from mpicaffe.errors import UserError, require
from mpicaffe.formats import schema
from mpicaffe.layers.base import Blobs, register_layer
from mpicaffe.layers.data_base import TransformingLayer
from mpicaffe.log import log


@register_layer("Data")
class Data(TransformingLayer):
    reads: ClassVar[tuple[str, ...]] = ("data_param", "transform_param")
    source_type = DatumSource

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        options, transform = self.param.data_param, self.param.transform_param
        self.require_options("data_param", "source", "batch_size")
        require(
            not (transform.force_color and transform.force_gray),
            "give force_color or force_gray, not both",
        )
        self.batch_size, self.shuffles = options.batch_size, options.shuffle
        self.source_name = options.source
        self.depth = options.prefetch or self.depth  # NVCaffe's files may say 0
        self.report_moved(options)
        self.report_ignored(options, ["rand_skip"], "Caffe's Data layer never skips")
        reason = "Caffe reads force_color from transform_param instead"
        self.report_ignored(options, ["force_encoded_color"], reason)
        database = open_database(options.source)
        if database.backend != schema.DataParameter.DB.Name(options.backend):
            kind = "an LMDB" if database.backend == "LMDB" else "a LevelDB"
            log.warning(
                "%s is %s, and is read as one without backend: %s",
                *(options.source, kind, database.backend),
            )
        if self.source_type is DatumSource and (held := kind_of(database)) is not DATUM:
            raise UserError(f'{options.source}: has records for a layer of the type "{held.layer}"')
        is_forced = transform.force_color or transform.force_gray
        source = self.source_type(database, transform.force_color if is_forced else None)
        if is_forced and not source.is_encoded(0):
            self.report_forced_colors()
        if len(top) > 1:
            self.check_labels(source)
        self.read_from(source, top)

    def check_labels(self, source: DatumSource) -> None:
        """Where PoseNet's labels are, Caffe reads nothing, and would train on labels of 0."""
        if count := source.floats_beside_pixels():
            found = f"{self.source_name}: its records have {count} numbers in float_data"
            advice = "if those are their labels, as in PoseNet, give --dialect posenet"
            require(any(source.sample_labels()), f"{found}, and no label but 0; {advice}")
            log.warning("%s, which are ignored; %s", found, advice)


@register_layer("ImageData")
class ImageData(TransformingLayer):
    reads = ("image_data_param", "transform_param")

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        options = self.param.image_data_param
        self.require_options("image_data_param", "source", "batch_size")
        self.batch_size, self.shuffles = options.batch_size, options.shuffle
        self.source_name = options.source
        self.rand_skip = options.rand_skip
        self.report_moved(options)
        if options.short_side:
            self.report_ignored(options, ["new_height", "new_width"], "short_side comes first")
        self.report_forced_colors()
        self.read_from(ImageSource(options), top)


@register_layer("VideoData")
class VideoData(TransformingLayer):
    reads = ("video_data_param", "data_param", "transform_param")
    may_use_pool = False  # frames are decoded in turn

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        options, batches = self.param.video_data_param, self.param.data_param
        require(
            options.video_type == options.VIDEO,
            "a webcam is not supported: give video_type: VIDEO and a video_file",
        )
        self.require_options("video_data_param", "video_file")
        self.require_options("data_param", "batch_size")
        self.batch_size, self.depth = batches.batch_size, batches.prefetch or self.depth
        self.source_name = options.video_file
        unused = set(batches.DESCRIPTOR.fields_by_name) - {"batch_size", "prefetch"}
        self.report_ignored(batches, sorted(unused), "VideoData does not use it")
        self.report_ignored(options, ["device_id"], "it is for a webcam")
        self.report_forced_colors()
        self.read_from(VideoSource(options.video_file, options.skip_frames), top)
