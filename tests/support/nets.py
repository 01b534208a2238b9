"""Engines, nets and solvers, built in the tests' own process."""

import functools
import re
from pathlib import Path

from google.protobuf import text_format

from mpicaffe.core.context import EVERYTHING, Context
from mpicaffe.engines import create_engine
from mpicaffe.formats import legacy, prototxt, schema
from mpicaffe.net import Net
from mpicaffe.solvers import Solver
from tests.support.cases import inputs, layer, learned
from tests.support.paths import ROOT

ENGINES = ("reference", "tuned")
AFTER_FILTER = (
    learned("Convolution", "kept", "conv", 4, "kernel_size: 3")
    + layer("ReLU", "conv", "conv", name="relu")
    + layer("Pooling", "conv", "pool", "pooling_param { kernel_size: 2 }")
    + layer("PReLU", "pool", "pool", name="prelu")
    + layer("Reshape", "pool", "flat", "reshape_param { shape { dim: [0, -1] } }")
    + learned("InnerProduct", "flat", "score", 3)
    + layer("SoftmaxWithLoss", "score kept_label", "loss", "propagate_down: [true, false]")
)


@functools.cache
def engine(name="tuned", dtype="float32", threads=1):
    return create_engine(name, dtype, threads)


def make_net(
    text,
    name="tuned",
    dtype="float32",
    phase=schema.TRAIN,
    rank=0,
    ranks=1,
    threads=1,
    visible=EVERYTHING,
    **options,
):
    param = text_format.Parse(text, schema.NetParameter())
    legacy.upgrade_net(param)
    param.state.phase = phase
    return Net(param, Context(engine(name, dtype, threads), 1, rank, ranks, visible), **options)


def make_solver(text, net=None, name="tuned", dtype="float32", seed=1):
    """Writes its files into the working directory."""
    write_job(text, net)
    param, context = prototxt.read_solver("solver.prototxt"), Context(engine(name, dtype), seed)
    return Solver(param, context, origin="solver.prototxt")


def write_job(solver, net=None):
    Path("solver.prototxt").write_text(solver)
    if net:
        Path("net.prototxt").write_text(net)


def parameters(net):
    return {
        f"{node.name}/{i}": blob for node in net.nodes for i, blob in enumerate(node.layer.blobs)
    }


def benchmark_net(name):
    """With an Input layer, and small images where the net allows them."""
    text = (ROOT / "benchmarks" / "nets" / f"{name}.prototxt").read_text()
    channels, size = map(int, re.search(r'source: "(\d+)x(\d+)', text).groups())
    shape = (2, channels, min(size, 67), min(size, 67))
    return re.sub(r'layer \{ name: "data".*', inputs(data=shape, label=(2,)), text)
