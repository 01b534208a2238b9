"""From a training net or a deploy net to the layers that turn inputs into answers."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field

from mpicaffe.core.context import Context
from mpicaffe.data.class_names import stored_class_names
from mpicaffe.data.databases import open_database
from mpicaffe.data.datums import DatumSource
from mpicaffe.data.image_source import ImageSource
from mpicaffe.data.source import Source
from mpicaffe.data.transformer import read_mean_image
from mpicaffe.engines.layout import Shape
from mpicaffe.errors import UserError, format_shape, located, require, suggestion
from mpicaffe.formats import schema, snapshot_files
from mpicaffe.formats.schema import LayerParameter, NetParameter, TransformationParameter
from mpicaffe.log import log
from mpicaffe.net import Net, dialects
from mpicaffe.net.build import graph
from mpicaffe.net.weights import load_weights

_IMAGE_LAYERS = ("Data", "ImageData")
_SAMPLES = 16  # records that show whether a source's images have one size


@dataclass
class Preprocessing:
    """How an image file becomes a net's input."""

    channels: int = 3
    size: tuple[int, int] | None = None  # images are resized to this before the transform
    transform: TransformationParameter = field(default_factory=TransformationParameter)
    class_names: list[str] = field(default_factory=list)
    short_side: int = 0  # without `size`, images are scaled to this short side

    @property
    def crop(self) -> tuple[int, int] | None:
        options = self.transform
        crop = options.crop_h or options.crop_size, options.crop_w or options.crop_size
        return crop if all(crop) else None

    @property
    def shape(self) -> Shape:
        size = self.crop or self.size
        if not size:
            raise UserError(
                "its data cannot be read or has no one size, so the size of an image is unknown; "
                "give --resize_height and --resize_width, or a deploy net"
            )
        return (self.channels, *size)

    def describe(self) -> str:
        options = self.transform
        values = ", ".join(f"{value:g}" for value in options.mean_value)
        steps = [
            "grey values" if self.channels == 1 else "B, G, R values",
            self.size and f"resized to {format_shape(self.size)}",
            not self.size and self.short_side and f"scaled to a short side of {self.short_side}",
            self.crop and f"the central {format_shape(self.crop)}",
            (options.mean_file or values) and f"minus {options.mean_file or values}",
            options.scale != 1 and f"times {options.scale:g}",
        ]
        return f"{steps[0]} from 0 to 255" + "".join(f", {step}" for step in steps[1:] if step)


class Deployment:
    """A net in the TEST phase. A training net loses its labels, losses and accuracies."""

    def __init__(self, param: NetParameter, origin: str, blobs: Sequence[str] = ()) -> None:
        """With `blobs`, only the layers that those depend on are kept."""
        self.origin = origin
        self._name, self._dialect = param.name, param.dialect
        self.preprocessing: Preprocessing | None = None  # known for a training net
        with located(origin):
            self.layers = _layers_in(param, schema.TEST)
            if all(layer.bottom for layer in self.layers):  # its data is for training only
                self.layers[:0] = [
                    layer for layer in _layers_in(param, schema.TRAIN) if not layer.bottom
                ]
            for layer in self.layers:
                layer.ClearField("loss_weight")
            self.outputs = list(dict.fromkeys(blobs))
            data = next((layer for layer in self.layers if layer.type in _IMAGE_LAYERS), None)
            if data and data.top:
                self.preprocessing = _read_preprocessing(data)
                answer = self._drop_training(data)
                self.outputs = self.outputs or [answer]
            if self.outputs:
                self.layers = _needed_for(self.outputs, self.layers)

    def keep_last_output(self) -> None:
        tops = [top for layer in self.layers if layer.bottom for top in layer.top]
        require(tops, f"{self.origin}: has no output")
        self.outputs = self.outputs or tops[-1:]
        self.layers = _needed_for(self.outputs, self.layers)

    def build(self, context: Context, weights: Sequence[str], batch: int) -> Net:
        """`batch` is for a training net: a deploy net has its own."""
        param = NetParameter(name=self._name, dialect=self._dialect, layer=self.layers)
        param.state.phase = schema.TEST
        for layer in param.layer:
            layer.ClearField("include")
            layer.ClearField("exclude")
            if self.preprocessing and layer.type == "Input" and not layer.input_param.shape:
                with located(self.origin):
                    layer.input_param.shape.add(dim=[batch, *self.preprocessing.shape])
        net = Net(param, context, origin=self.origin, forward_only=True)
        files = ((path, snapshot_files.read_weights(path)) for path in weights)
        missing = load_weights([net.nodes], files)
        names = ", ".join(missing[:8]) + " ..." * (len(missing) > 8)
        require(not missing, f"{', '.join(weights) or '--weights'}: has no weights for {names}")
        return net

    def _drop_training(self, data: LayerParameter) -> str:
        """Remove labels and losses. Returns the last loss's prediction blob, or its softmax."""
        image, *labels = data.top
        kept, answer, needs_labels = [], "", set(labels)
        names = {name for layer in self.layers for name in (layer.name, *layer.top)}
        for layer in self.layers:
            if layer is data:
                kept.append(LayerParameter(name=data.name, type="Input", top=[image]))
            elif not (layer.type.endswith("Loss") or needs_labels.intersection(layer.bottom)):
                kept.append(layer)
            else:
                needs_labels.update(layer.top)
                if (
                    layer.bottom
                    and layer.bottom[0] not in needs_labels
                    and layer.type.endswith("Loss")
                ):
                    answer = layer.bottom[0]
                if layer.type == "SoftmaxWithLoss" and layer.bottom[:1] == [answer]:
                    last = not any(later.type == layer.type for later in self._after(layer))
                    name = "prob" if last and "prob" not in names else f"{answer}_prob"
                    kept.append(
                        LayerParameter(name=name, type="Softmax", bottom=[answer], top=[name])
                    )
                    kept[-1].softmax_param.CopyFrom(layer.softmax_param)
                    answer = name
        self.layers = kept
        return answer or [top for layer in kept for top in layer.top][-1]

    def _after(self, layer: LayerParameter) -> list[LayerParameter]:
        return self.layers[self.layers.index(layer) + 1 :]


def _layers_in(param: NetParameter, phase: schema.Phase) -> list[LayerParameter]:
    param.state.phase = phase
    layers = graph.active_layers(param)
    dialects.settle(param, layers)
    return layers


def _needed_for(blobs: Sequence[str], layers: Sequence[LayerParameter]) -> list[LayerParameter]:
    tops = [top for layer in layers for top in layer.top]
    for name in blobs:
        require(name in tops, f'has no blob "{name}" to give{suggestion(name, tops)}')
    needed, shared, kept = set(blobs), set[str](), []
    for layer in reversed(layers):
        # HDF5 weights hold a shared parameter only under its first user.
        own = {spec.name for spec in layer.param if spec.name}
        if needed.intersection(layer.top) or shared & own:
            needed.update(layer.bottom)
            shared |= own
            kept.append(layer)
    return kept[::-1]


def _read_preprocessing(layer: LayerParameter) -> Preprocessing:
    """Images are to be treated as the test net's records were, but never mirrored."""
    transform, listed = layer.transform_param, layer.image_data_param
    transform.ClearField("mirror")
    preprocessing = Preprocessing(
        1 if transform.force_gray or not listed.is_color else 3, None, transform
    )
    try:
        source: Source
        if layer.type == "ImageData":
            source = ImageSource(listed)
        else:
            forced = transform.force_color or transform.force_gray
            database = open_database(layer.data_param.source)
            source = DatumSource(database, transform.force_color if forced else None)
            preprocessing.class_names = stored_class_names(database.path)
        shapes = {source.read(index).pixels.shape for index in range(min(len(source), _SAMPLES))}
    except UserError as error:
        mean = read_mean_image(transform) if os.path.exists(transform.mean_file) else None
        shapes = set() if mean is None else {mean.shape}
        if listed.new_height and listed.new_width:
            shapes = {(preprocessing.channels, listed.new_height, listed.new_width)}
        if not shapes:
            log.warning("The size of the net's images is unknown: %s", error)
    for channels, height, width in shapes:
        preprocessing.channels = channels
        preprocessing.size = (height, width) if len(shapes) == 1 else None
    sides = {min(shape[1:]) for shape in shapes}
    preprocessing.short_side = listed.short_side or (sides.pop() if len(sides) == 1 else 0)
    if listed.short_side:
        preprocessing.size = None
    return preprocessing
