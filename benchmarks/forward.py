"""Forward alone, at batch 1 on one thread: the net that `predict` builds, against ONNX Runtime.

That runs what `mpicaffe export_onnx` makes of the net, with all of its optimisations. Both get
the same random weights and image, and must agree. They take turns in one process, and the ratio
is the median over the turns, in CPU time.
"""

import argparse
import math
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
from harness.contest import print_header, print_means, print_row
from harness.runs import run_pinned
from harness.workload import definition, prepare
from threadpoolctl import threadpool_limits

from mpicaffe.core.context import Context
from mpicaffe.engines import create_engine
from mpicaffe.formats import prototxt, schema
from mpicaffe.net import Net
from mpicaffe.tools.deploy import Deployment
from mpicaffe.tools.features import read_blob
from mpicaffe.tools.predict import image_input

NETS = (
    *("resnet50", "se_resnet", "mobilenet_v2", "mobilenet", "squeezenet"),
    *("inception_v3", "resnext", "shufflenet", "densenet", "unet"),
)
_TURN = 0.2  # seconds
Pass = Callable[[], np.ndarray]


def read_model(name: str, folder: Path) -> schema.NetParameter:
    if not name.endswith(".prototxt"):
        return definition(prepare(name, folder))
    param = prototxt.read_net(name)
    param.layer[0].input_param.shape[0].dim[0] = 1
    return param


def write_weights(param: schema.NetParameter, path: Path) -> None:
    """Random filters that keep the activations' size, and statistics that do nothing."""
    random, weights = np.random.default_rng(0), schema.NetParameter()
    for node in Net(param, Context(create_engine("reference"), 0)).nodes:
        layer = weights.layer.add(name=node.layer.param.name, type=node.layer.param.type)
        for index, blob in enumerate(node.layer.blobs):
            values = node.layer.parameter(index)
            if layer.type == "BatchNorm":
                values = np.full(blob.shape, float(index > 0))
            elif len(blob.shape) > 1:
                values = random.normal(0, math.prod(blob.shape[1:]) ** -0.5, blob.shape)
            layer.blobs.add(shape={"dim": blob.shape}, data=values.ravel())
    path.write_bytes(weights.SerializeToString())


def both_passes(param: schema.NetParameter, folder: Path, engine: str) -> tuple[Pass, Pass]:
    model, weights, export = (folder / f"net.{kind}" for kind in ("prototxt", "caffemodel", "onnx"))
    model.write_text(str(param))
    write_weights(param, weights)
    flags = [f"--model={model}", f"--weights={weights}", f"--output={export}"]
    run_pinned([sys.executable, "-m", "mpicaffe", "export_onnx", *flags], folder, 1, 1)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = settings.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(export, settings, ["CPUExecutionProvider"])

    deployment = Deployment(param, str(model))
    deployment.keep_last_output()
    context = Context(create_engine(engine), 0, visible=deployment.outputs)
    net = deployment.build(context, [str(weights)], 1)
    name, output = image_input(net), deployment.outputs[0]
    image = np.random.default_rng(1).random(net.blobs[name].shape, np.float32)

    def ours() -> np.ndarray:
        net.blobs[name].values.write()[...] = image
        net.forward()
        return read_blob(net, output)

    return ours, lambda: session.run([output], {name: image})[0]


def milliseconds(forward: Pass) -> float:
    forward()  # the other program has had the caches
    began, count = time.process_time(), 0
    while (spent := time.process_time() - began) < _TURN:
        forward()
        count += 1
    return 1000 * spent / count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nets", nargs="*", default=NETS, help="or the paths of deploy nets")
    parser.add_argument("--turns", type=int, default=9)
    parser.add_argument("--engine", default="tuned")
    options = parser.parse_args()
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    threadpool_limits(1)
    print_header("net", "mpicaffe, ms", "ONNX Runtime, ms", "speed over ONNX Runtime's")
    ratios = {}
    for name in options.nets:
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            passes = both_passes(read_model(name, folder), folder, options.engine)
        result, expected = (forward() for forward in passes)
        np.testing.assert_allclose(result, expected, atol=1e-4 * expected.max(), equal_nan=False)
        turns = [list(map(milliseconds, passes)) for _ in range(options.turns)]
        ratios[name] = statistics.median(theirs / ours for ours, theirs in turns)
        times = (f"{statistics.median(each):.1f}" for each in zip(*turns, strict=True))
        print_row(name, *times, f"{ratios[name]:.2f}")
    print_means({"speed over ONNX Runtime's": ratios})


if __name__ == "__main__":
    main()
