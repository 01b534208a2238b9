"""What data layers share that give images and their label maps."""

from typing import Any

from mpicaffe.data.augment.options import GEOMETRY
from mpicaffe.data.label_maps import LabelMapTransformer
from mpicaffe.data.source import Source
from mpicaffe.data.transformer import Transformer
from mpicaffe.formats import schema
from mpicaffe.layers.base import Blobs
from mpicaffe.layers.data_base import TransformingLayer


class LabelMapLayer(TransformingLayer):
    crops_tests_at_random = False

    def read_list_options(self, message: str) -> Any:
        """The first step of `setup`. Returns those options."""
        options = getattr(self.param, message)
        self.require_options(message, "source", "batch_size")
        self.batch_size, self.shuffles = options.batch_size, options.shuffle
        self.source_name, self.rand_skip = options.source, options.rand_skip
        self.report_forced_colors()
        if message == "image_data_param":
            self.report_moved(options)
            self.report_ignored(options, ["short_side"], "only ImageData has it")
        return options

    def transform_options(self) -> schema.TransformationParameter:
        return self.param.transform_param

    def create_transformer(self, source: Source) -> Transformer:
        options = self.transform_options()
        # With these fields, a test takes the centre, as that of every other layer does.
        is_forks_crop = not any(field.name in GEOMETRY for field, _ in options.ListFields())
        at_random = self.phase == schema.TRAIN or (self.crops_tests_at_random and is_forks_crop)
        transformer = LabelMapTransformer(options, source, training=at_random)
        if self.phase != schema.TRAIN:
            transformer.appearance = []
        return transformer

    def read_from(self, source: Source, top: Blobs) -> None:
        super().read_from(source, top)
        if len(top) > 1:
            options, whole = self.transform_options(), source.read(0).label.values.shape
            is_cropped = options.crop_size or options.crop_h
            top[1].reshape(self.batch_size, 1, *(top[0].shape[2:] if is_cropped else whole))

    def lacks_labels(self, top: int) -> bool:
        return False

    def sample_labels(self, top: int) -> list[float | None]:
        return []
