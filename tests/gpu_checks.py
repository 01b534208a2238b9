"""The GPU engine against the reference. The tests run these on the stand-in for a GPU, and
launch/gpu-check on a real one, where there may be no pytest, LMDB or MPI.

Each check raises if it fails, and writes into the working directory.
"""

import functools
import re
from pathlib import Path

import cases
import layer_draws
import numpy as np
from cases import inputs, layer, learned
from google.protobuf import text_format

from mpicaffe.core.context import Context
from mpicaffe.engines import create_engine
from mpicaffe.formats import prototxt, schema
from mpicaffe.net import Net
from mpicaffe.net.replay import Replay
from mpicaffe.solvers import create_solver

NETS = Path(__file__).resolve().parent.parent / "benchmarks" / "nets"
# Of an array's largest value.
TOLERANCES = {"float64": 1e-9, "float32": 1e-4, "tf32": 1e-2, "float16": 1e-2, "bfloat16": 5e-2}

_RESIDUAL = layer("Eltwise", "x y", "z") + layer("ReLU", "z", "z", name="relu")
# Enough channels for vector loads and several blocks, and enough rows for several partial sums.
WIDE_CASES = {
    "batch_norm": inputs(x=(3, 264, 5, 4))
    + layer("BatchNorm", "x", "y", name="y_bn")
    + layer("Scale", "y", "y", cases.AFFINE),
    "batch_norm_of_many_rows": inputs(x=(4, 8, 31, 29)) + layer("BatchNorm", "x", "y", name="y_bn"),
    "convolution": cases.convolution_net((3, 16, 9, 8), "num_output: 24 kernel_size: 3 pad: 1"),
    "strided_groups": cases.convolution_net(
        (2, 16, 9, 8), "num_output: 8 kernel_size: [3, 2] stride: [2, 1] dilation: [1, 2] group: 2"
    ),
    "pointwise": cases.convolution_net((2, 8, 5, 4), "num_output: 16 kernel_size: 1 stride: 2"),
    "max_pooling": cases.pooling_net((2, 16, 9, 8), "pool: MAX kernel_size: 3 stride: 2 pad: 1"),
    "global_max": cases.pooling_net((2, 8, 17, 16), "pool: MAX global_pooling: true"),
    "average": cases.pooling_net((2, 16, 9, 8), "pool: AVE kernel_size: 3 stride: 2 pad: 1"),
    "dropout": inputs(x=(2, 16, 5, 4)) + layer("Dropout", "x", "y"),
    "concat": inputs(x=(2, 16, 5, 4), w=(2, 8, 5, 4))
    + layer("Pooling", "x", "y", "pooling_param { kernel_size: 1 }")
    + layer("Concat", "y w", "z"),
    "residual": inputs(x=(2, 8, 5, 4), y=(2, 8, 5, 4)) + _RESIDUAL,
    "many_classes": inputs(x=(11, 100), label=(11,)) + layer("SoftmaxWithLoss", "x label", "y p"),
}


@functools.cache
def engine(precision):
    return create_engine("cuda", precision)


def forget_engines():
    engine.cache_clear()


def reference():
    return create_engine("reference", "float64")


def build(text, on, keep_blobs=True):
    param = text_format.Parse(text, schema.NetParameter())
    param.state.phase = schema.TRAIN
    return Net(param, Context(on, 1, keep_blobs=keep_blobs))


def parameters(net):
    return {f"{n.name}/{i}": blob for n in net.nodes for i, blob in enumerate(n.layer.blobs)}


def assert_agree(found, expected, tolerance):
    assert found.keys() == expected.keys()
    for key, wanted in expected.items():
        assert np.shape(found[key]) == np.shape(wanted), key
        scale = max(np.abs(wanted).max(initial=0), 1e-2)
        error = np.abs(found[key] - wanted).max(initial=0) / scale
        assert error <= tolerance, f"{key} is off by {error:.2g} of its largest value"


def shorten(blobs):
    """To values that 16 bits hold, so that all precisions see the same ties and signs."""
    for blob in blobs:
        blob.data[...] = np.round(blob.data * 32) / 32


def _drawn_net(name, on, keep_blobs=True):
    matrix = schema.BlobProto(shape={"dim": [3, 3]}, data=layer_draws.MATRIX.ravel())
    Path(layer_draws.MATRIX_FILE).write_bytes(matrix.SerializeToString())
    case = layer_draws.draw(name)
    net = build(layer_draws.net_text(case), on, keep_blobs)
    layer_draws.fill(name, case, net.blobs, parameters(net))
    shorten(parameters(net).values())
    return case, net


def check_layer(kind, precision, draws):
    """One of layer_draws.DRAWERS, on random shapes and options."""
    for name in (f"{kind}/{number}" for number in draws):
        found, expected = (
            layer_draws.results(case, net.blobs, parameters(net), net.forward, net.backward)
            for case, net in (_drawn_net(name, on) for on in (engine(precision), reference()))
        )
        # The loss is a sum that may cancel, so its error goes with the size of its terms.
        terms = sum(np.abs(array).sum() for key, array in expected.items() if key[:2] != "d ")
        for results in (found, expected):
            results["loss"] = np.array([results["loss"], terms])
        try:
            assert_agree(found, expected, TOLERANCES[precision])
        except AssertionError as error:
            raise AssertionError(f"{name} in {precision}: {error}") from None


def net_results(text, on):
    net, random = build("force_backward: true\n" + text, on), np.random.default_rng(0)
    blobs = net.blobs | parameters(net)
    statistics = [
        blob for n in net.nodes if n.layer.param.type == "BatchNorm" for blob in n.layer.blobs[:3]
    ]
    for key in (*net.nodes[0].layer.param.top, *parameters(net)):
        blob = blobs[key]
        if key == "label" or blob in statistics:
            blob.data[...] = random.integers(1, 3, blob.shape)
        elif not blob.data.any():
            blob.data[...] = np.round(random.normal(size=blob.shape) * 32) / 32
    for _ in range(2):  # the second pass adds to the parameters' gradients
        net.forward()
        for blob in net.outputs.values():
            blob.diff[...] = random.normal(size=blob.shape)
        net.backward()
    return {f"{k} {side}": getattr(b, side) for k, b in blobs.items() for side in ("data", "diff")}


def check_net(text, precision):
    """Every named blob and parameter, forward and backward."""
    expected = net_results(text, reference())
    assert_agree(net_results(text, engine(precision)), expected, TOLERANCES[precision])


def check_replay(kind, draws):
    """A layer type gives the same in a graph as without, while its inputs change."""

    def run(name, replayed):
        _, net = _drawn_net(name, engine("float32"), keep_blobs=False)
        replay, results = Replay(net, lambda span: True), {}
        for step in range(6):
            net.space.claim()
            net.space.values *= 1.01
            net.space.clear_gradients()
            if replayed:
                loss = replay.run(lambda span: None)
            else:
                loss = net.forward()
                net.backward(lambda span: None)
            results[f"loss {step}"] = np.array(float(loss))
            results[f"gradients {step}"] = net.context.engine.to_host(net.space.gradients)
        return results, replay.is_recorded

    recorded = 0
    for name in (f"{kind}/{number}" for number in draws):
        found, was_recorded = run(name, True)
        assert_agree(found, run(name, False)[0], 1e-5)
        recorded += was_recorded
    assert recorded, "no graph was recorded"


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
    transform = "scale: 0.01 crop_size: 10 mirror: true mean_value: [100, 90, 110]"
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
        + unit("x", "y")
        + _RESIDUAL
        + layer("Pooling", "z", "pool", "pooling_param { pool: AVE global_pooling: true }")
        + _head("pool")
    )


TRAINED_NETS = {"LeNet": lenet, "BatchNorm net": residual_net}


def write_job(net, options):
    Path("net.prototxt").write_text(net)
    common = 'net: "net.prototxt" max_iter: 10 weight_decay: 0.01 random_seed: 1 '
    Path("solver.prototxt").write_text(common + options)


def make_solver(on, sync=None, keep_blobs=False):
    rank, ranks = (sync.rank, sync.ranks) if sync else (0, 1)
    context = Context(on, 1, rank, ranks, keep_blobs)
    return create_solver(prototxt.read_solver("solver.prototxt"), context, sync)


def weights(solver):
    to_host = solver.context.engine.to_host
    return {key: to_host(blob.values.read()) for key, blob in parameters(solver.net).items()}


def trained(on, sync=None, steps=10):
    solver = make_solver(on, sync)
    solver.step(steps)
    return weights(solver)


def check_solver(name, net, precision, tolerance=None):
    """Ten steps of one of cases.SOLVER_CASES, of which the last seven are replayed."""
    write_job(TRAINED_NETS[net](6), cases.SOLVER_CASES[name])
    assert_agree(
        trained(engine(precision)), trained(reference()), tolerance or TOLERANCES[precision]
    )


def benchmark_net(name, batch_size, largest=224):
    """One of benchmarks/nets, on a batch that stays on the device."""
    text = (NETS / f"{name}.prototxt").read_text()
    channels, size = map(int, re.search(r'source: "(\d+)x(\d+)', text).groups())
    shape = (batch_size, channels, min(size, largest), min(size, largest))
    return re.sub(r'layer \{ name: "data".*', inputs(data=shape, label=shape[:1]), text)
