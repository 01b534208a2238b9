"""Time mpicaffe's training step on a GPU, on a batch that stays there. Part of launch/gpu-check.

Usage: python gpu_step.py NET BATCH_SIZE PRECISION SECONDS

Prints the seconds that one step takes, and the bytes of the GPU that are then in use, as JSON.
"""

import json
import sys

import numpy as np
from harness.gpu_steps import definition, seconds_per_step
from harness.workload import SGD

from mpicaffe.core.context import Context
from mpicaffe.engines import create_engine
from mpicaffe.formats import schema
from mpicaffe.solvers import Solver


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
    solver = Solver(param, Context(engine, 1, visible=()))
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
