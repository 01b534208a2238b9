"""Time mpicaffe's training step on a GPU, on a batch that stays there. Part of launch/gpu-check.

Usage: python gpu_step.py NET BATCH_SIZE PRECISION SECONDS

Prints the seconds that one step takes, and the bytes of the GPU that are then in use, as JSON.
"""

import json
import re
import sys
import time
from collections.abc import Callable

import numpy as np
from google.protobuf import text_format
from workload import NETS, SGD

from mpicaffe.core.context import Context
from mpicaffe.engines import create_engine
from mpicaffe.formats import schema
from mpicaffe.solvers import create_solver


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


def main(name: str, batch_size: int, precision: str, seconds: float) -> None:
    engine = create_engine("cuda", precision)
    param = schema.SolverParameter(
        net_param=definition(name, batch_size),
        lr_policy="fixed",
        base_lr=SGD["lr"],
        momentum=SGD["momentum"],
        weight_decay=SGD["weight_decay"],
        snapshot_after_train=False,
    )
    solver = create_solver(param, Context(engine, 1, keep_blobs=False))
    images, labels = solver.net.blobs["data"], solver.net.blobs["label"]
    images.data = np.random.default_rng(0).random(images.shape, np.float32)
    labels.data = np.arange(batch_size) % 10

    def run(steps: int) -> None:
        solver.step(steps)
        engine.synchronize()

    step = seconds_per_step(run, seconds)
    free, total = engine.xp.cuda.runtime.memGetInfo()
    print(json.dumps({"seconds": step, "bytes": total - free}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3], float(sys.argv[4]))
