"""What the video projects' recipes need: folders of frames, and weights to fine-tune from."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from generate import write
from google.protobuf import text_format
from pretrained import OPTIONS, PIXEL_SPREAD

import mpicaffe as caffe
from mpicaffe.proto import caffe_pb2

VIDEOS, FRAMES, SIZE, SIDE = 4, 18, (256, 340), 96


def frames(folder: str, pattern: str) -> None:
    """v0 to v3: a square that moves, in each at its own speed. VIDEO in `pattern` is their name."""
    for video in range(VIDEOS):
        background = np.random.default_rng(video).integers(96, 160, (*SIZE, 3), np.uint8)
        for number in range(1, FRAMES + 1):
            image, left = background.copy(), 2 * number * (video + 1)
            image[SIDE : 2 * SIDE, left : left + SIDE] = 80 * video
            name = (pattern % number).replace("VIDEO", f"v{video}")
            write(Path(folder, f"v{video}", name), image)


def weights(net_path: str, weights_path: str) -> None:
    """Random ones for a whole training net, whose data must be in place."""
    param = text_format.Parse(Path(net_path).read_text(), caffe_pb2.NetParameter())
    for layer in param.layer:
        options = getattr(layer, OPTIONS[layer.type]) if layer.type in OPTIONS else None
        if options is not None and not options.HasField("weight_filler"):
            options.weight_filler.type = "msra"
    caffe.set_random_seed(0)
    with tempfile.NamedTemporaryFile("w", suffix=".prototxt") as file:
        print(param, file=file, flush=True)
        net = caffe.Net(file.name, caffe.TEST)
    next(iter(net.params.values()))[0].data[...] /= PIXEL_SPREAD
    for layer in net.layers:
        if layer.type == "BN":
            layer.blobs[3].data[...] = 1  # the variance
    net.save(weights_path)


if __name__ == "__main__":
    commands = {"frames": frames, "weights": weights}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=commands)
    parser.add_argument("paths", nargs=2, help="FOLDER PATTERN, or NET WEIGHTS")
    arguments = parser.parse_args()
    commands[arguments.command](*arguments.paths)
