"""Write random weights in place of the ImageNet model that a net is fine-tuned from.

They are for the layers that have no filler, and so would start at zero. Their scale keeps the
activations near 1, for pixels from which only a mean has been taken.
"""

import argparse
import tempfile
from pathlib import Path

from google.protobuf import text_format

import mpicaffe as caffe
from mpicaffe.proto import caffe_pb2

INPUTS = {"data": (1, 3, 224, 224), "rois": (1, 5)}
OPTIONS = {"Convolution": "convolution_param", "InnerProduct": "inner_product_param"}
PIXEL_SPREAD = 64
GAIN = 0.7  # of Scale layers; at 1, every residual block would double the variance


def backbone(path: Path) -> caffe_pb2.NetParameter:
    """The layers that follow from INPUTS, up to those that have a filler of their own."""
    net, known = caffe_pb2.NetParameter(), set(INPUTS)
    inputs = net.layer.add(name="inputs", type="Input", top=INPUTS)
    for shape in INPUTS.values():
        inputs.input_param.shape.add(dim=shape)
    for layer in text_format.Parse(path.read_text(), caffe_pb2.NetParameter()).layer:
        if layer.type == "Python" or not layer.bottom or not known.issuperset(layer.bottom):
            continue
        if layer.type in OPTIONS:
            options = getattr(layer, OPTIONS[layer.type])
            if options.HasField("weight_filler"):
                continue
            options.weight_filler.type = "msra"
        net.layer.append(layer)
        known.update(layer.top)
    return net


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("net", type=Path, help="the training net's prototxt")
    parser.add_argument("weights", type=Path, help="the .caffemodel to write")
    options = parser.parse_args()
    caffe.set_random_seed(0)
    with tempfile.NamedTemporaryFile("w", suffix=".prototxt") as file:
        print(backbone(options.net), file=file, flush=True)
        net = caffe.Net(file.name, caffe.TEST)
    next(iter(net.params.values()))[0].data[...] /= PIXEL_SPREAD
    for layer in net.layers:
        if layer.type == "BatchNorm":
            layer.blobs[1].data[...] = layer.blobs[2].data[...] = 1  # the variance, and its weight
        elif layer.type == "Scale":
            layer.blobs[0].data[...] = GAIN
    options.weights.parent.mkdir(parents=True, exist_ok=True)
    net.save(options.weights)


if __name__ == "__main__":
    main()
