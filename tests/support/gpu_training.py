"""Training on the GPU engine against the reference, on the terms of gpu_checks.py."""

import multiprocessing
from pathlib import Path

import numpy as np

from mpicaffe.core.communicator import Communicator
from mpicaffe.core.context import EVERYTHING, Context
from mpicaffe.engines import create_engine, devices
from mpicaffe.formats import prototxt
from mpicaffe.net.run.graphs import GraphSegment
from mpicaffe.parallel.gpu_transports import Nccl, choose_transport
from mpicaffe.solvers import Solver
from tests.support import cases
from tests.support.cases import layer, learned
from tests.support.gpu_checks import (
    RESIDUAL,
    TOLERANCES,
    assert_agree,
    engine,
    parameters,
    reference,
)


def image_layer(batch_size, options=""):
    """Cropped and mirrored 3x10x10 images, of three classes that can be learned."""
    if not Path("images.txt").exists():
        random, lines = np.random.default_rng(0), []
        for number in range(36):
            pixels = random.integers(160, size=(12, 12, 3), dtype=np.uint8)
            pixels[..., number % 3] += 60
            Path(f"{number}.ppm").write_bytes(b"P6 12 12 255\n" + pixels.tobytes())
            lines.append(f"{number}.ppm {number % 3}\n")
        Path("images.txt").write_text("".join(lines))
    transform = "crop_size: 10 mirror: true mean_value: [100, 90, 110] std_value: [90, 100, 110]"
    source = f'image_data_param {{ source: "images.txt" batch_size: {batch_size} }}'
    return layer(
        "ImageData", "", "data label", f"{source} transform_param {{ {transform} }} {options}"
    )


def _head(bottom):
    return (
        learned("InnerProduct", bottom, "score", 3)
        + layer("SoftmaxWithLoss", "score label", "loss")
        + layer("Accuracy", "score label", "accuracy")
    )


def lenet(batch_size):
    multipliers = "param { lr_mult: 1 decay_mult: 2 } param { lr_mult: 2 decay_mult: 0 }"
    return (
        image_layer(batch_size)
        + learned("Convolution", "data", "conv1", 8, "kernel_size: 3", multipliers)
        + layer("Pooling", "conv1", "pool1", "pooling_param { kernel_size: 2 stride: 2 }")
        + learned("Convolution", "pool1", "conv2", 6, "kernel_size: 3", "param { lr_mult: 0 }")
        + layer("Pooling", "conv2", "pool2", "pooling_param { kernel_size: 2 stride: 2 }")
        + learned("InnerProduct", "pool2", "wide", 400)
        + layer("ReLU", "wide", "wide", name="relu")
        + layer("Dropout", "wide", "wide", name="drop")
        + _head("wide")
    )


def residual_net(batch_size):
    def unit(bottom, top):
        return (
            learned("Convolution", bottom, top, 8, "kernel_size: 3 pad: 1 bias_term: false")
            + layer("BatchNorm", top, top, name=f"{top}_bn")
            + layer("Scale", top, top, cases.AFFINE, name=f"{top}_scale")
        )

    return (
        image_layer(batch_size)
        + unit("data", "x")
        + layer("ReLU", "x", "x", name="x_relu")
        + unit("x", "inner")
        + layer("ReLU", "inner", "inner", name="inner_relu")
        + unit("inner", "y")
        + RESIDUAL
        + layer("Pooling", "z", "pool", "pooling_param { pool: AVE global_pooling: true }")
        + _head("pool")
    )


TRAINED_NETS = {"LeNet": lenet, "BatchNorm net": residual_net}


def write_job(net, options):
    Path("net.prototxt").write_text(net)
    common = 'net: "net.prototxt" max_iter: 10 random_seed: 1 '
    common += "" if "weight_decay" in options else "weight_decay: 0.01 "
    Path("solver.prototxt").write_text(common + options)


def make_solver(on, world=None, transport=None, visible=()):
    world = world or Communicator()
    context = Context(
        on, 1, world.rank, world.ranks, visible, communicator=world, transport=transport
    )
    return Solver(prototxt.read_solver("solver.prototxt"), context)


def weights(solver):
    to_host = solver.context.engine.to_host
    return {key: to_host(blob.values.read()) for key, blob in parameters(solver.net).items()}


def assert_replayed(solver):
    """On a device, every run of layers that can be captured has its graph, or a warning."""
    graphs = [each for each in solver._passes._pass.segments if isinstance(each, GraphSegment)]
    assert bool(graphs) == solver.context.engine.on_device, "no layer can be captured"
    assert all(each.is_recorded or each._has_failed for each in graphs), "a graph is missing"


def trained(on, world=None, transport=None, steps=10, visible=()):
    solver = make_solver(on, world, transport, visible)
    solver.step(steps)
    return weights(solver)


def check_solver(name, net, precision, visible=()):
    """Ten steps of one of cases.SOLVER_CASES, of which most are replayed."""
    write_job(TRAINED_NETS[net](6), cases.SOLVER_CASES[name])
    found = trained(engine(precision), visible=visible)
    # Rounding flips a few ReLUs and maxima on the way.
    assert_agree(found, trained(reference()), 5 * TOLERANCES[precision])


def check_recipe(precision):
    """AdamW, label smoothing and class weights, by the moving average that they lead to."""
    loss = "loss_param { label_smoothing: 0.1 } softmax_param { class_weight: [1, 2, 0.5] }"
    net = residual_net(6).replace('top: "loss"', f'top: "loss" {loss}')
    assert loss in net
    write_job(net, 'type: "AdamW" base_lr: 0.01 lr_policy: "cosine" ema_decay: 0.7 delta: 1e-3')

    def average(on):
        solver = make_solver(on)
        solver.step(10)
        with solver.optimizer.averaged([solver.net]):
            return {key: array.copy() for key, array in weights(solver).items()}

    assert_agree(average(engine(precision)), average(reference()), 5 * TOLERANCES[precision])


class PipedWorld(Communicator):
    """What the exchange needs of a communicator, for one or two ranks and without MPI."""

    def __init__(self, rank=0, pipe=None):
        self.rank, self.ranks, self._pipe = rank, 2 if pipe else 1, pipe

    def all_gather(self, value):
        if not self._pipe:
            return [value]
        if self.rank == 0:
            self._pipe.send(value)
            return [value, self._pipe.recv()]
        other = self._pipe.recv()
        self._pipe.send(value)
        return [other, value]

    def broadcast(self, value):
        return self.all_gather(value)[0]

    def barrier(self):
        self.all_gather(None)

    def broadcast_array(self, array):
        array[...] = self.broadcast(array)

    def all_reduce(self, array):
        array[...] = sum(self.all_gather(array))


def _train_as_rank(world, transport):
    gpu = create_engine("cuda", "float64", device=world.rank % devices.device_count())
    chosen = choose_transport(world, gpu, transport)
    try:
        found = trained(gpu, world, chosen)
    except BaseException:
        if isinstance(chosen, Nccl):
            chosen.abort()
        raise
    solver = make_solver(reference(), world, visible=EVERYTHING)
    solver.step(10)
    assert_agree(found, weights(solver), TOLERANCES["float64"])
    assert_agree(found, world.broadcast(found), 0)


def check_ranks(net, transport, ranks=2):
    write_job(TRAINED_NETS[net](3), cases.SOLVER_CASES["adam"])
    if ranks == 1:
        _train_as_rank(PipedWorld(), transport)
        return
    processes = multiprocessing.get_context("spawn")
    near, far = processes.Pipe()
    other = processes.Process(target=_train_as_rank, args=(PipedWorld(1, far), transport))
    other.start()
    far.close()
    try:
        _train_as_rank(PipedWorld(0, near), transport)
        other.join()
    finally:
        other.kill()
    assert other.exitcode == 0, "the second rank failed"
