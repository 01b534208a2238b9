"""From a training net or a deploy net to the layers that turn inputs into answers."""

import os
from collections.abc import Sequence

from mpicaffe.core.context import Context
from mpicaffe.data.class_names import read_class_names
from mpicaffe.engines.layout import Shape
from mpicaffe.errors import located, require, suggestion
from mpicaffe.formats import schema, snapshot_files
from mpicaffe.formats.schema import LayerParameter, NetParameter
from mpicaffe.net import Net, dialects
from mpicaffe.net.build import graph
from mpicaffe.net.weights import load_weights
from mpicaffe.tools.detections import DETECTORS, Detector
from mpicaffe.tools.preprocessing import MaskPreprocessing, Preprocessing, preprocessing_of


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
            for data in self.layers:
                if data.top and (preprocessing := preprocessing_of(data)):
                    self.preprocessing = preprocessing
                    whole, answer = self.layers, self._drop_training(data)
                    self.outputs = self.outputs or [self._boxes() or answer]
                    if names := self._scored_names(whole):
                        preprocessing.class_names = dict(enumerate(names))
                    break
            if self.outputs:
                self.layers = _needed_for(self.outputs, self.layers)
        self.detectors: dict[str, Detector] = {  # by their tops
            layer.top[0]: DETECTORS[layer.type](layer) for layer in self._detecting_layers()
        }

    def keep_last_output(self) -> None:
        tops = [top for layer in self.layers if layer.bottom for top in layer.top]
        require(tops, f"{self.origin}: has no output")
        self.outputs = self.outputs or tops[-1:]
        self.layers = _needed_for(self.outputs, self.layers)

    def last_layer(self) -> LayerParameter:
        """The one that gives the first output."""
        return [layer for layer in self.layers if self.outputs[0] in layer.top][-1]

    def build(
        self, context: Context, weights: Sequence[str], batch: int, image: Shape | None = None
    ) -> Net:
        """`batch` and an image's shape are for a training net: a deploy net has its own."""
        param = NetParameter(name=self._name, dialect=self._dialect, layer=self.layers)
        param.state.phase = schema.TEST
        for layer in param.layer:
            layer.ClearField("include")
            layer.ClearField("exclude")
            if self.preprocessing and layer.type == "Input" and not layer.input_param.shape:
                with located(self.origin):
                    layer.input_param.shape.add(dim=[batch, *(image or self.preprocessing.shape)])
        net = Net(param, context, origin=self.origin, forward_only=True)
        files = ((path, snapshot_files.read_weights(path)) for path in weights)
        missing = load_weights([net.nodes], files)
        names = ", ".join(missing[:8]) + " ..." * (len(missing) > 8)
        require(not missing, f"{', '.join(weights) or '--weights'}: has no weights for {names}")
        return net

    def _detecting_layers(self) -> list[LayerParameter]:
        return [layer for layer in self.layers if layer.type in DETECTORS and layer.top]

    def _boxes(self) -> str:
        """The blob of detections, if the net has one."""
        layers = self._detecting_layers()
        require(
            layers or not (self.preprocessing and self.preprocessing.has_boxes),
            f"trains a detector, but has no layer that gives boxes ({', '.join(DETECTORS)}); "
            "give its test net or its deploy net, or name a blob",
        )
        return layers[-1].top[0] if layers else ""

    def _scored_names(self, whole: Sequence[LayerParameter]) -> list[str]:
        """The class names of an Accuracy that reads the first output, or its Softmax's bottom."""
        output = self.outputs[0]
        makers = (layer for layer in self.layers if layer.type == "Softmax" and output in layer.top)
        scores = {output, *(layer.bottom[0] for layer in makers)}
        for layer in whole:
            path = layer.accuracy_param.class_names
            if scores.intersection(layer.bottom[:1]) and os.path.exists(path):
                return read_class_names(path)
        return []

    def _drop_training(self, data: LayerParameter) -> str:
        """Remove labels and losses. Returns the last loss's prediction blob, or its softmax."""
        image, *labels = data.top
        kept, answer, needs_labels = [], "", set(labels)
        names = {name for layer in self.layers for name in (layer.name, *layer.top)}
        has_masks = isinstance(self.preprocessing, MaskPreprocessing)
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
                if layer.bottom[:1] != [answer]:
                    continue
                if layer.type == "SoftmaxWithLoss":
                    last = not any(later.type == layer.type for later in self._after(layer))
                    name = "prob" if last and "prob" not in names else f"{answer}_prob"
                    kept.append(
                        LayerParameter(name=name, type="Softmax", bottom=[answer], top=[name])
                    )
                    kept[-1].softmax_param.CopyFrom(layer.softmax_param)
                    kept[-1].softmax_param.ClearField("class_weight")
                    answer = name
                elif layer.type == "SigmoidCrossEntropyLoss" and has_masks:
                    name = f"{answer}_prob"
                    kept.append(
                        LayerParameter(name=name, type="Sigmoid", bottom=[answer], top=[name])
                    )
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
