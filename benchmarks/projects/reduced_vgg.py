"""In a checkout of SSD or a variant: write random weights in place of its pretrained VGG."""

import tempfile
from pathlib import Path

import caffe
from caffe.model_libs import VGGNetBody

WEIGHTS = Path("models/VGGNet/VGG_ILSVRC_16_layers_fc_reduced.caffemodel")

spec = caffe.NetSpec()
spec.data = caffe.layers.Input(shape={"dim": [1, 3, 32, 32]})
VGGNetBody(spec, from_layer="data", fully_conv=True, reduced=True, dilated=True)
WEIGHTS.parent.mkdir(parents=True, exist_ok=True)
caffe.set_random_seed(0)
with tempfile.NamedTemporaryFile("w", suffix=".prototxt") as file:
    print(spec.to_proto(), file=file, flush=True)
    caffe.Net(file.name, caffe.TEST).save(WEIGHTS)
