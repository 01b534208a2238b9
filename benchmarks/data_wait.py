"""The share of training time that goes on data, with raw and with JPEG records.

"Waiting" is the time that the net stands still for its next batch. "Reading" is the time that the
prefetch thread is at work, which comes out of the net's own if it has no core to itself. Both are
taken from --trace after a warm-up, as medians over the rounds. Records are shuffled and mirrored,
and cropped from 8/7 of the net's input size.
"""

import argparse
import json
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import lmdb
import numpy as np
from harness.runs import run_pinned, steps_for
from harness.workload import NETS, Workload, prepare, reference_net

from mpicaffe.data.images import opencv, resize_image
from mpicaffe.formats import prototxt, schema

KINDS = ("raw", "JPEG")
_RECORDS = 512


def write_database(path: Path, channels: int, size: int, kind: str) -> None:
    random = np.random.default_rng(0)
    with (
        lmdb.open(str(path), map_size=2**30, lib_version=0) as environment,
        environment.begin(write=True) as transaction,
    ):
        for index in range(_RECORDS):
            # Smoothed noise, which takes some 4 bits a pixel as a JPEG: more than most photos.
            coarse = random.integers(256, size=(size // 4, size // 4, channels), dtype=np.uint8)
            image = resize_image(coarse, size, size)
            datum = schema.Datum(label=index % 10, encoded=kind == "JPEG")
            if datum.encoded:
                datum.data = opencv().imencode(".jpg", image)[1].tobytes()
            else:
                datum.channels, datum.height, datum.width = channels, size, size
                datum.data = image.transpose(2, 0, 1).tobytes()
            transaction.put(b"%08d" % index, datum.SerializeToString())


def write_net(workload: Workload, kind: str) -> Path:
    _, channels, size, _ = reference_net(workload).blobs["data"].shape
    database = workload.folder / f"{kind}_lmdb"
    shutil.rmtree(database, ignore_errors=True)
    write_database(database, channels, size * 8 // 7, kind)
    param = prototxt.read_net(str(NETS / f"{workload.name}.prototxt"))
    data = param.layer[0]
    data.data_param.source, data.data_param.shuffle = str(database), True
    data.transform_param.crop_size, data.transform_param.mirror = size, True
    path = workload.folder / f"{kind}.prototxt"
    path.write_text(str(param))
    return path


def measure(workload: Workload, net: Path, steps: int, cores: int) -> tuple[float, float]:
    """The shares of waiting and of reading."""
    solver, trace = workload.solver(steps), workload.folder / "trace.json"
    solver.write_text(solver.read_text().replace(f"{NETS / workload.name}.prototxt", str(net)))
    command = [sys.executable, "-m", "mpicaffe", "train", str(solver), f"--trace={trace}"]
    run_pinned(command, workload.folder, cores, cores)
    events = json.loads(trace.read_text())["traceEvents"]
    waits, reads = (
        [event for event in events if (event.get("cat"), event["name"]) == kind]
        for kind in (("wait", "data"), ("data", "read"))
    )
    start, stop = waits[len(waits) // 2]["ts"], waits[-1]["ts"]
    waiting, reading = (
        sum(event["dur"] for event in spans if start <= event["ts"] < stop) / (stop - start)
        for spans in (waits, reads)
    )
    return waiting, reading


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nets", nargs="*", default=["resnet20", "resnet50"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cores", type=int, default=1)
    options = parser.parse_args()
    print("| net | records | waiting | reading |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for name in options.nets:
            workload = prepare(name, Path(folder))
            steps = max(steps_for(workload), 8)  # more than the batches that are read ahead
            nets = {kind: write_net(workload, kind) for kind in KINDS}
            rounds = [
                {kind: measure(workload, nets[kind], steps, options.cores) for kind in KINDS}
                for _ in range(options.rounds)
            ]
            for kind in KINDS:
                waiting, reading = (statistics.median(r[kind][i] for r in rounds) for i in (0, 1))
                print(f"| {name} | {kind} | {waiting:.2%} | {reading:.2%} |", flush=True)


if __name__ == "__main__":
    main()
