"""How an image file becomes a net's input: as the test net's records do, but never mirrored."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import ClassVar, NamedTuple

import numpy as np

from mpicaffe.core.forks import FORKS
from mpicaffe.core.registry import Registry
from mpicaffe.data.augment.resized_crop import ResizedCrop
from mpicaffe.data.class_names import read_class_names, stored_class_names
from mpicaffe.data.databases import open_database
from mpicaffe.data.datums import DatumSource
from mpicaffe.data.image_source import ImageSource
from mpicaffe.data.images import read_image, resize_image
from mpicaffe.data.mask_source import MaskSource
from mpicaffe.data.source import Source
from mpicaffe.data.transformer import read_mean_image
from mpicaffe.engines.layout import Shape
from mpicaffe.errors import UserError, format_shape
from mpicaffe.formats.schema import LayerParameter, TransformationParameter
from mpicaffe.log import log

_SAMPLES = 16  # records that show whether a source's images have one size


class Fitted(NamedTuple):
    image: np.ndarray  # rows, columns, channels
    frame: np.ndarray  # the original's left, top, right and bottom in it, in its pixels


@dataclass
class Preprocessing:
    """A fork whose data layers do more offers a subclass as the "preprocessing" of its name."""

    layer_types: ClassVar[tuple[str, ...]] = ("Data", "ImageData")

    channels: int = 3
    size: tuple[int, int] | None = None  # images are resized to this before the transform
    transform: TransformationParameter = field(default_factory=TransformationParameter)
    class_names: dict[int, str] = field(default_factory=dict)
    short_side: int = 0  # without `size`, images are scaled to this short side
    has_boxes: bool = False  # as the labels of its records

    @property
    def crop(self) -> tuple[int, int] | None:
        options = self.transform
        crop = options.crop_h or options.crop_size, options.crop_w or options.crop_size
        return crop if all(crop) else None

    @property
    def resized_crop(self) -> ResizedCrop | None:
        if not self.transform.HasField("resized_crop_param"):
            return None
        return ResizedCrop(self.transform.resized_crop_param, self.crop, training=False)

    @property
    def shape(self) -> Shape:
        size = self.crop or self.size
        if not size:
            raise UserError(
                "its data cannot be read or has no one size, so the size of an image is unknown; "
                "give --resize_height and --resize_width, or a deploy net"
            )
        return (self.channels, *size)

    def fit(self, image: np.ndarray) -> Fitted:
        """All that comes before the crop."""
        if self.size:
            image = resize_image(image, *self.size)
        elif self.short_side:
            old = image.shape[:2]
            height, width = (side * self.short_side // min(old) for side in old)
            image = resize_image(image, height, width)
        return Fitted(image, np.array([0, 0, image.shape[1], image.shape[0]]))

    def box_unit(self, input_size: Shape) -> Shape:
        """The rows and columns of the input that a length of 1 in a detection stands for."""
        return input_size

    def describe(self) -> str:
        options = self.transform
        values = ", ".join(f"{value:g}" for value in options.mean_value)
        deviations = ", ".join(f"{value:g}" for value in options.std_value)
        resized = self.resized_crop
        steps = [
            "grey values" if self.channels == 1 else "B, G, R values",
            self.describe_fit(),
            resized and resized.describe() + f" ({resized.method.lower()})" * bool(resized.method),
            self.crop and options.crop_pad and f"padded by {options.crop_pad} black pixel(s)",
            self.describe_crop(),
            (options.mean_file or values) and f"minus {options.mean_file or values}",
            deviations and f"divided by {deviations}",
            options.scale != 1 and f"times {options.scale:g}",
        ]
        return f"{steps[0]} from 0 to 255" + "".join(f", {step}" for step in steps[1:] if step)

    def describe_crop(self) -> str:
        return f"the central {format_shape(self.crop)}" if self.crop else ""

    def describe_fit(self) -> str:
        if self.size:
            return f"resized to {format_shape(self.size)}"
        return f"scaled to a short side of {self.short_side}" if self.short_side else ""

    def learn(self, layer: LayerParameter) -> None:
        """From a data layer, and from its records if they are there."""
        if error := self.learn_from_records(layer):
            log.warning("The size of the net's images is unknown: %s", error)

    def learn_from_records(self, layer: LayerParameter) -> UserError | None:
        """Returns why their size is unknown, if they cannot be read."""
        transform, listed = self.transform, layer.image_data_param
        self.channels = 1 if transform.force_gray or not listed.is_color else 3
        fault = None
        try:
            source = ImageSource(listed) if layer.type == "ImageData" else self.open_records(layer)
            shapes = {source.read(i).pixels.shape for i in range(min(len(source), _SAMPLES))}
        except UserError as error:
            mean = read_mean_image(transform) if os.path.exists(transform.mean_file) else None
            shapes = set() if mean is None else {mean.shape}
            if listed.new_height and listed.new_width:
                shapes = {(self.channels, listed.new_height, listed.new_width)}
            fault = None if shapes else error
        for channels, height, width in shapes:
            self.channels = channels
            self.size = (height, width) if len(shapes) == 1 else None
        sides = {min(shape[1:]) for shape in shapes}
        self.short_side = listed.short_side or (sides.pop() if len(sides) == 1 else 0)
        if listed.short_side:
            self.size = None
        elif layer.type == "ImageData" and self.resized_crop and not listed.new_height:
            self.size, self.short_side = None, 0  # the layer takes files of any size as they are
        return fault

    def open_records(self, layer: LayerParameter, kind: type[DatumSource] = DatumSource) -> Source:
        forced = self.transform.force_color or self.transform.force_gray
        database = open_database(layer.data_param.source)
        source = kind(database, self.transform.force_color if forced else None)
        self.class_names = dict(enumerate(stored_class_names(database.path)))
        return source


@dataclass
class MaskPreprocessing(Preprocessing):
    """For a net that labels pixels, and so must see all of them."""

    layer_types = ("SegmentationData",)

    palette: Sequence[int] = ()  # the classes' colours in its masks, as 0xRRGGBB

    def keep_scale(self) -> None:
        """Resize no image. Tiles get the size that the input has."""
        _, self.transform.crop_h, self.transform.crop_w = self.shape
        self.transform.ClearField("resized_crop_param")
        self.size, self.short_side = None, 0

    def describe_crop(self) -> str:
        return f"in tiles of {format_shape(self.crop)}" if self.crop else ""

    def learn_from_records(self, layer: LayerParameter) -> UserError | None:
        options = layer.segmentation_data_param
        self.transform.ClearField("crop_pad")
        self.channels, self.palette = 3 if options.is_color else 1, list(options.class_color)
        if options.new_height and options.new_width:
            self.size = options.new_height, options.new_width
        if options.class_names and os.path.exists(options.class_names):
            self.class_names = dict(enumerate(read_class_names(options.class_names)))
        try:
            source = MaskSource(options)
            self.palette = source.palette()
            paths = map(source.images.path, islice(source.spread(), _SAMPLES))
            sizes = {self.size} if self.size else {read_image(path).shape[:2] for path in paths}
        except UserError as error:
            return None if self.size else error
        if len(sizes) == 1 and not self.resized_crop:
            self.size = sizes.pop()
        return None


_OF_FORKS = Registry[type[Preprocessing]]("preprocessing")


def preprocessing_of(layer: LayerParameter) -> Preprocessing | None:
    """Of a settled layer, if it is one that reads images."""
    lineage = FORKS[layer.dialect].lineage if layer.dialect in FORKS else []
    own = MaskPreprocessing if layer.type in MaskPreprocessing.layer_types else Preprocessing
    kind = next((_OF_FORKS[name] for name in lineage if name in _OF_FORKS), own)
    if layer.type not in kind.layer_types:
        return None
    layer.transform_param.ClearField("mirror")
    preprocessing = kind(transform=layer.transform_param)
    preprocessing.learn(layer)
    return preprocessing
