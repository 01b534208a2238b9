"""WindowData: R-CNN's batches of object and background windows."""

from mpicaffe.data.augment.options import FIELDS
from mpicaffe.data.batch import Batch
from mpicaffe.data.window_source import WindowSource
from mpicaffe.formats import schema
from mpicaffe.layers.base import Blobs, register_layer
from mpicaffe.layers.data_base import PrefetchingLayer


@register_layer("WindowData")
class WindowData(PrefetchingLayer):
    tops = (2, 2)
    reads = ("window_data_param", "transform_param")
    is_random = True

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        options, transform = self.param.window_data_param, self.param.transform_param
        self.require_options("window_data_param", "source", "batch_size")
        self.report_moved(options, also=())
        self.report_ignored(options, ["cache_images"], "the system caches files")
        reason = "Caffe's WindowData reads it only from window_data_param"
        self.report_ignored(transform, ["scale"], reason)
        used = {"scale", "crop_size", "mirror", "mean_file", "mean_value", *FIELDS}
        unused = set(transform.DESCRIPTOR.fields_by_name) - used
        self.report_ignored(transform, sorted(unused), "WindowData does not use it")
        self.batch_size, self.source_name = options.batch_size, options.source
        self.source = self.reader = source = WindowSource(
            options, transform, self.engine.dtype, training=self.phase == schema.TRAIN
        )
        self.report_unused_appearance(source.shape[0])
        top[0].reshape(self.batch_size, *source.shape)
        top[1].reshape(self.batch_size)
        self.seek(0)

    def deliver(self, batch: Batch, top: Blobs) -> None:
        self.copy_to(top, [batch["data"], batch["labels"]])
