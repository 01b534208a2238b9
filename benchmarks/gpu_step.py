"""Time mpicaffe's training step on a GPU. Part of launch/gpu-check.

Usage: python gpu_step.py NET BATCH_SIZE PRECISION SECONDS [autotune] [jpeg]

The batch stays on the GPU, or with `jpeg` is decoded from an LMDB, cropped at random and mirrored.
Prints the seconds that one step takes, and the bytes of the GPU that are then in use, as JSON.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness.gpu_steps import definition, seconds_per_step
from harness.images import photograph
from harness.workload import SGD

from mpicaffe.core.context import Context
from mpicaffe.data.images import opencv
from mpicaffe.engines import create_engine
from mpicaffe.formats import schema
from mpicaffe.solvers import Solver

_PHOTOGRAPHS, _RECORDS = 64, 4096


def read_from_jpeg_records(net: schema.NetParameter, folder: Path) -> None:
    import lmdb

    data = net.layer[0]
    batch_size, channels, crop, _ = data.input_param.shape[0].dim
    random, size = np.random.default_rng(0), crop * 8 // 7
    images = [photograph(random, size, size)[..., :channels] for _ in range(_PHOTOGRAPHS)]
    encoded = [opencv().imencode(".jpg", image)[1].tobytes() for image in images]
    with (
        lmdb.open(str(folder), map_size=2**30, lib_version=0) as environment,
        environment.begin(write=True) as transaction,
    ):
        for index in range(_RECORDS):
            datum = schema.Datum(data=encoded[index % len(encoded)], label=index % 10, encoded=True)
            transaction.put(b"%08d" % index, datum.SerializeToString())
    source = {"source": str(folder), "backend": "LMDB", "batch_size": batch_size}
    transform = {"crop_size": crop, "mirror": True, "scale": 1 / 256}
    options = {"data_param": source, "transform_param": transform}
    data.CopyFrom(schema.LayerParameter(name="data", type="Data", top=list(data.top), **options))


def create_solver(net: schema.NetParameter, precision: str, *, autotune: bool) -> Solver:
    engine = create_engine("cuda", precision, len(os.sched_getaffinity(0)))
    param = schema.SolverParameter(
        net_param=net,
        lr_policy="fixed",
        base_lr=SGD["lr"],
        momentum=SGD["momentum"],
        weight_decay=SGD["weight_decay"],
        snapshot_after_train=False,
        autotune=autotune,
    )
    solver = Solver(param, Context(engine, 1, visible=()))
    if net.layer[0].type == "Input":
        images, labels = solver.net.blobs["data"], solver.net.blobs["label"]
        images.data = np.random.default_rng(0).random(images.shape, np.float32)
        labels.data = np.arange(labels.count) % 10
    return solver


def measure(solver: Solver, seconds: float) -> dict[str, float]:
    engine = solver.context.engine

    def run(steps: int) -> None:
        solver.step(steps)
        engine.synchronize()

    step = seconds_per_step(run, seconds)
    free, total = engine.xp.cuda.runtime.memGetInfo()
    return {"seconds": step, "bytes": total - free}


def main(name: str, batch_size: int, precision: str, seconds: float, *options: str) -> None:
    net = definition(name, batch_size)
    with tempfile.TemporaryDirectory() as folder:
        if "jpeg" in options:
            read_from_jpeg_records(net, Path(folder))
        solver = create_solver(net, precision, autotune="autotune" in options)
        print(json.dumps(measure(solver, seconds)))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3], float(sys.argv[4]), *sys.argv[5:])
