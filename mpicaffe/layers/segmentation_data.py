"""SegmentationData: images and masks, augmented together."""

import os
from collections.abc import Sequence

from mpicaffe.data.class_names import read_class_names
from mpicaffe.data.mask_source import MaskSource, Scorer
from mpicaffe.data.mask_transformer import MaskTransformer
from mpicaffe.data.source import Source
from mpicaffe.data.transformer import Transformer
from mpicaffe.errors import require
from mpicaffe.formats import schema
from mpicaffe.layers.base import Blobs, Layer, register_layer
from mpicaffe.layers.label_map_data import LabelMapLayer
from mpicaffe.layers.labels import LabelledLayer
from mpicaffe.log import log

_CHECKED_RECORDS = 1000


@register_layer("SegmentationData", is_replaceable=True)
class SegmentationData(LabelMapLayer):
    tops = (2, 2)
    reads = ("segmentation_data_param", "transform_param")
    source: MaskSource

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        options = self.read_list_options("segmentation_data_param")
        self._names = read_class_names(options.class_names) if options.class_names else []
        source = MaskSource(options)
        source.refuse_black_and_white()
        self.read_from(source, top)

    def create_transformer(self, source: Source) -> Transformer:
        options = self.param.transform_param
        return MaskTransformer(options, source, training=self.phase == schema.TRAIN)

    def class_names(self) -> list[str]:
        return self._names

    def expect_readers(self, top: int, readers: Sequence[Layer]) -> None:
        if top == 1:
            self.source.scorers = [scorer for layer in readers if (scorer := _as_scorer(layer))]

    def check_records(self) -> None:
        for files in (self.source.images, self.source.labels):
            for index, path in enumerate(map(files.path, range(len(files)))):
                require(os.path.isfile(path), f"{files.place(index)}: there is no file {path}")
        self.scan(min(len(self.source), _CHECKED_RECORDS))
        if len(self.source) > _CHECKED_RECORDS:
            log.info(
                "%s: the first %d images and masks were checked", self.source_name, _CHECKED_RECORDS
            )


def _as_scorer(layer: Layer) -> Scorer | None:
    """The forks' layers have rules of their own for what they ignore."""
    param = layer.param
    if not type(layer).__module__.startswith("mpicaffe.layers."):
        return None
    if isinstance(layer, LabelledLayer):
        classes = layer.score_shape[1]
    elif param.type == "SigmoidCrossEntropyLoss":
        classes = 2
    else:
        return None
    options = param.accuracy_param if param.type == "Accuracy" else param.loss_param
    ignored = options.ignore_label if options.HasField("ignore_label") else None
    return Scorer(f'layer "{param.name}" ({param.type})', classes, ignored)
