"""What the GPU's benchmark and its peer share: the net, and how a step is timed."""

import re
import time
from collections.abc import Callable

from google.protobuf import text_format

from harness.workload import NETS
from mpicaffe.formats import schema


def definition(name: str, batch_size: int) -> schema.NetParameter:
    """A benchmark net with an Input layer for its Data layer."""
    net = text_format.Parse((NETS / f"{name}.prototxt").read_text(), schema.NetParameter())
    data = net.layer[0]
    channels, height, width = map(int, re.findall(r"\d+", data.data_param.source))
    crop = data.transform_param.crop_size
    shapes = [{"dim": [batch_size, channels, crop or height, crop or width]}, {"dim": [batch_size]}]
    inputs = {"name": "data", "type": "Input", "top": data.top, "input_param": {"shape": shapes}}
    data.CopyFrom(schema.LayerParameter(**inputs))
    net.state.phase = schema.TRAIN
    return net


def seconds_per_step(run: Callable[[int], None], seconds: float) -> float:
    """`run` makes so many steps and waits for them."""

    def timed(steps: int) -> float:
        began = time.perf_counter()
        run(steps)
        return (time.perf_counter() - began) / steps

    timed(6)  # compiles, chooses algorithms and records graphs
    return timed(max(3, round(seconds / timed(3))))
