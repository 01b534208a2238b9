"""Imported nets against ONNX Runtime, on small graphs in the forms that PyTorch writes."""

import itertools
from pathlib import Path

import numpy as np
import onnx
import pytest

from mpicaffe.formats import binaryproto, schema
from mpicaffe.net.weights import export_weights
from mpicaffe.tools.onnx_import.graph import CONVERTERS
from tests.support.cases import inputs, layer, learned
from tests.support.nets import make_net, make_solver, parameters
from tests.support.onnx_graphs import FILES, Model, compare, import_onnx, with_weights
from tests.support.tool_cases import call

pytestmark = pytest.mark.usefixtures("folder")
IMAGES = ("batch", 3, 16, 16)


def types(net):
    return " ".join(layer.type for layer in net.param.layer[1:])


def resnet(m):
    x = m.Relu(m.norm(m.conv("x", 3, 4, 7, 2), 4))
    x = m.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, ceil_mode=0)
    y = m.Relu(m.norm(m.conv(x, 4, 8, 3, 2), 8))
    x = m.Relu(m.Add(m.norm(m.conv(y, 8, 8, 3), 8), m.norm(m.conv(x, 4, 8, 1, 2), 8)))
    m.linear(m.Flatten(m.GlobalAveragePool(x)), 8, 5)


def mobilenet_v2(m):
    """As the newer exporter leaves it unoptimised: with computed biases of zero."""

    def conv(x, *shape, **attributes):
        filters = m.stored(m.normal(*shape))
        zeros = m.Expand(m.CastLike(m.constant(0.0), x), m.Shape(filters, start=0, end=1))
        return m.norm(m.Conv(x, filters, zeros, **attributes), shape[0])

    def relu6(x):
        return m.Clip(x, m.constant(0.0), m.constant(6.0))

    x = relu6(conv("x", 4, 3, 3, 3, strides=[2, 2], pads=[1] * 4))
    y = relu6(conv(relu6(conv(x, 8, 4, 1, 1)), 8, 1, 3, 3, group=8, pads=[1] * 4))
    x = m.ReduceMean(m.Add(x, conv(y, 4, 8, 1, 1)), m.Reshape(m.constant([-1, -2]), [-1]))
    batch = m.Reshape(m.Squeeze(m.Shape("x", start=0, end=1)), [-1])
    m.linear(m.Reshape(x, m.Concat(batch, m.constant([4]), axis=0), allowzero=1), 4, 5)


def mobilenet_v3(m):
    x = m.HardSwish(m.norm(m.conv("x", 3, 8, 3, 2), 8, epsilon=1e-3))
    x = m.norm(m.conv(x, 8, 8, 5, group=8), 8)
    x = m.Mul(x, m.HardSigmoid(x, alpha=1 / 6))  # before opset 14
    squeezed = m.Conv(m.GlobalAveragePool(x), m.normal(4, 8, 1, 1), m.Identity(np.zeros(4)))
    x = m.Mul(m.HardSigmoid(m.conv(m.Relu(squeezed), 4, 8, bias=True), alpha=1 / 6), x)
    x = m.GlobalAveragePool(x)
    batch = m.Unsqueeze(m.Gather(m.Shape(x), m.constant(0)), [0])
    m.linear(m.HardSwish(m.linear(m.Reshape(x, m.Concat(batch, [-1], axis=0)), 8, 6)), 6, 5)


def efficientnet(m):
    """With TensorFlow's padding, which timm works out from the image's size."""

    def silu(x):
        return m.Mul(x, m.Sigmoid(x))

    size = m.Cast(m.Gather(m.Shape("x"), [2]), to=1)
    extra = m.Cast(m.Clip(m.Sub(m.Add(m.Mul(m.Ceil(m.Div(size, 2.0)), 2.0), 1.0), size), 0.0), to=7)
    half = m.Div(extra, [2])
    pair = m.Concat(half, m.Sub(extra, half), axis=0)
    zeros = m.ConstantOfShape([4], value=onnx.numpy_helper.from_array(np.int64([0])))
    pads = m.Slice(m.Reshape(m.Concat(pair, pair, zeros, axis=0), [-1, 2]), [-1], [-9], [0], [-1])
    x = m.Pad("x", m.Reshape(m.Transpose(pads), [-1]))
    x = silu(m.norm(m.conv(x, 3, 8, 3, 2, pads=[0] * 4), 8))
    x = silu(m.norm(m.conv(m.Pad(x, [0, 0, 1, 1, 0, 0, 2, 2]), 8, 8, 5, 2, 8, pads=[0] * 4), 8))
    gate = m.conv(silu(m.conv(m.ReduceMean(x, [2, 3]), 8, 2, bias=True)), 2, 8, bias=True)
    m.linear(m.ReduceMean(m.Mul(x, m.Sigmoid(gate)), [2, 3], keepdims=0), 8, 5)


def densenet(m):
    features = [m.conv("x", 3, 4, 3, 2)]
    for channels in (4, 6):
        features.append(m.conv(m.Relu(m.norm(m.Concat(*features, axis=1), channels)), channels, 2))
    x = m.conv(m.Relu(m.norm(m.Concat(*features, axis=1), 8)), 8, 4)
    x = m.AveragePool(m.Pad(x, [0] * 8), kernel_shape=[2, 2], strides=[2, 2], count_include_pad=1)
    m.linear(m.Reshape(m.GlobalAveragePool(m.Relu(m.norm(x, 4))), [-1, 4]), 4, 5)


NORM = "Convolution BatchNorm Scale"
FAMILIES = {
    resnet: f"{NORM} ReLU Pooling {NORM} ReLU {NORM} {NORM} Eltwise ReLU Pooling InnerProduct",
    mobilenet_v2: f"{NORM} Clip {NORM} Clip {NORM} Clip {NORM} Eltwise Pooling InnerProduct",
    mobilenet_v3: f"{NORM} HardSwish {NORM} HardSwish Pooling Convolution ReLU Convolution Power "
    "Clip Flatten Scale Pooling InnerProduct HardSwish InnerProduct",
    efficientnet: f"Pad {NORM} Swish Pad {NORM} Swish Pooling Convolution Swish Convolution "
    "Sigmoid Flatten Scale Pooling InnerProduct",
    densenet: "Convolution BatchNorm Scale ReLU Convolution Concat BatchNorm Scale ReLU "
    "Convolution Concat BatchNorm Scale ReLU Convolution Pooling BatchNorm Scale ReLU Pooling "
    "InnerProduct",
}


def save(build, shape=("batch", 4, 8, 8), opset=18):
    model = Model(shape, opset)
    build(model)
    model.save()
    return model


def solver_for(text, output):
    text = text.replace("dim: 1 ", "dim: 4 ", 1) + inputs(label=(4,))
    solver = make_solver(
        'net: "net.prototxt" base_lr: 0.02 lr_policy: "fixed" max_iter: 99',
        text + layer("SoftmaxWithLoss", f"{output} label", "loss"),
        "reference",
    )
    net = with_weights(solver.net)
    net.blobs["x"].data[...] = np.random.RandomState(0).normal(size=net.blobs["x"].shape)
    net.blobs["label"].data[...] = range(4)
    return solver


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_matches_learns_and_comes_back_from_an_export(family):
    (output,) = save(family, IMAGES).nodes[-1].output
    assert types(compare(swaps=True)) == FAMILIES[family]
    text = Path(FILES[1]).read_text()

    solver = solver_for(text, output)
    learners = [node for node in solver.net.nodes if node.layer.blobs]
    before, loss = [node.layer.blobs[0].data.copy() for node in learners], solver.net.forward()
    solver.step(5)
    assert solver.net.forward() < loss
    for node, old in zip(learners, before, strict=True):
        assert (node.layer.blobs[0].data != old).any(), node.name

    Path(FILES[1]).write_text(text)
    call("export_onnx", *FILES[1:], FILES[0], "--overwrite")
    again = compare()
    assert types(again) == FAMILIES[family]
    assert [node.name for node in again.nodes if node.layer.blobs] == [n.name for n in learners]


def test_a_residual_net_is_fused():
    save(resnet, IMAGES)
    steps = make_net(import_onnx(), visible=()).steps
    chains = [" ".join(node.layer.param.type for node in step.routine.nodes) for step in steps]
    assert [chain for chain in chains if "BatchNorm" in chain] == [
        *["BatchNorm Scale ReLU"] * 2,
        "BatchNorm Scale",
        "BatchNorm Scale Eltwise ReLU",
    ]


def test_statistics_go_on_as_moving_averages():
    model = save(lambda m: m.norm("x", 4), (6, 4, 2, 2))
    net = with_weights(make_net(import_onnx(), "reference"))
    net.blobs["x"].data[...] = 7
    net.forward()
    means, _, weight = (blob.data for blob in net.nodes[1].layer.blobs)
    stored = onnx.numpy_helper.to_array(model.tensors[2])
    assert means / weight == pytest.approx(0.9 * stored + 0.7, rel=1e-5)


def test_a_file_from_pytorch_without_batch_norm_gets_advice(logged):
    for build, is_advised in ((resnet, False), (lambda m: m.conv("x", 3, 2), True)):
        model = save(build, IMAGES).proto()
        model.producer_name = "pytorch"
        onnx.save(model, FILES[0])
        import_onnx()
        assert ("optimize=False" in logged.text) == is_advised


def test_a_renamed_head_starts_from_its_filler():
    save(resnet, IMAGES)
    text = import_onnx().replace('"gemm"', '"mine"').replace("num_output: 5", "num_output: 50")
    head = with_weights(make_net(text)).nodes[-1].layer
    assert head.blobs[0].data.std() == pytest.approx(0.01, rel=0.2)


def channels(m):
    return m.random.uniform(0.5, 2, (4, 1, 1))


OPERATORS = {
    "ReLU ELU TanH AbsVal BNLL Log Exp Power": lambda m: m.Pow(
        m.Exp(m.Log(m.Softplus(m.Abs(m.Tanh(m.Elu(m.LeakyRelu("x"), alpha=0.5)))))), 2.0
    ),
    "PReLU PReLU": lambda m: m.PRelu(m.PRelu("x", channels(m)), [0.3]),
    "ReLU Clip": lambda m: m.Clip(m.Clip("x", 0.0), "", 1.0),
    "Power Clip Eltwise": lambda m: m.Mul("x", m.HardSigmoid("x")),
    "Swish": lambda m: m.Mul(m.Sigmoid(m.Mul("x", 1.702)), "x"),
    "Power Sigmoid Eltwise": lambda m: m.Mul(m.Sigmoid(m.Add("x", 1.0)), "x"),
    "Softmax Softmax": lambda m: m.Softmax(m.Softmax("x", axis=1)),
    "LRN Dropout": lambda m: m.Dropout(m.LRN(m.Cast("x", to=1), size=3, alpha=0.5, bias=2.0), 0.2),
    "Sigmoid Eltwise Eltwise Eltwise": lambda m: m.Sub(
        m.Sum(y := m.Sigmoid("x"), m.Max("x", y), "x"), y
    ),
    "Bias Scale": lambda m: m.Div(m.Sub("x", channels(m)), m.normal(4, 1, 8)),
    "Power Bias Power Power": lambda m: m.Div(2.0, m.Sub(20 * channels(m), "x")),
    "Convolution Scale": lambda m: m.Add(
        channels(m), m.Mul(m.Add(m.conv("x", 4, 4), channels(m)), channels(m))
    ),
    "Convolution Bias Eltwise": lambda m: m.Mul(y := m.conv("x", 4, 4), m.Add(y, channels(m))),
    "Pooling Flatten Bias": lambda m: m.Add(m.GlobalMaxPool("x"), "x"),
    "Pooling InnerProduct Scale": lambda m: m.Mul(
        "x", m.Unsqueeze(m.linear(m.Squeeze(m.ReduceMax("x", [2, 3]), [2, 3]), 4, 4), [2, 3])
    ),
    "InnerProduct": lambda m: m.Add(m.MatMul(m.Flatten("x"), m.normal(256, 3)), m.normal(3)),
    "Reshape InnerProduct": lambda m: m.MatMul(m.Reshape("x", [0, 16, -1]), m.normal(16, 3)),
    "TanH InnerProduct": lambda m: m.Gemm(
        m.Flatten(m.Tanh("x")), m.normal(256, 3), [[1.0]], alpha=0.5, beta=2.0
    ),
    "Convolution": lambda m: m.Conv(
        m.Pad("x", [1, 2, 1, 2], "", [-2, -1]), m.normal(2, 4, 3, 2), dilations=[2, 1]
    ),
    "Pad Convolution": lambda m: m.conv(m.Pad("x", [0, 0, 1, 1] * 2, 3.0), 4, 2, 3),
    "Pad Convolution Pad Convolution": lambda m: m.conv(
        m.conv("x", 4, 4, 5, 2, auto_pad="SAME_UPPER"), 4, 2, 2, auto_pad="SAME_LOWER"
    ),
    "Deconvolution": lambda m: m.ConvTranspose(
        "x", m.normal(4, 3, 4, 4), m.normal(6), group=2, strides=[2, 2], pads=[1] * 4
    ),
    "Concat": lambda m: m.Concat("x", m.Identity("x"), axis=-1),
}


@pytest.mark.parametrize("layers", OPERATORS)
def test_operators(layers):
    save(OPERATORS[layers])
    assert types(compare()) == layers


def test_the_swish_operator():
    save(lambda m: m.Swish("x", alpha=0.5), opset=24)
    assert types(compare()) == "Swish"


def test_every_converter_is_tested():
    model = Model()
    for build in (*FAMILIES, *OPERATORS.values()):
        build(model)
    assert CONVERTERS.keys() - {node.op_type for node in model.nodes} == {"Swish"}


def test_old_opsets_have_attributes_for_inputs():
    def build(m):
        x = m.Pad(m.Clip("x", min=-1.0, max=2.0), pads=[0, 0, 1, 0, 0, 0, 0, 2], value=1.0)
        x = m.ReduceMean(m.Dropout(x, ratio=0.1), axes=[2, 3])
        m.Softmax(m.Mul(x, m.Unsqueeze(m.Slice(m.normal(9), starts=[1], ends=[5]), axes=[1, 2])))

    save(build, opset=9)
    compare()


@pytest.mark.parametrize("ceil_mode", [0, 1])
@pytest.mark.parametrize("counts_pad", [None, 0, 1])
def test_pooling(ceil_mode, counts_pad):
    model = Model(("batch", 2, 8, 7), opset=19)
    pool = model.MaxPool if counts_pad is None else model.AveragePool
    options = {} if counts_pad is None else {"count_include_pad": counts_pad}
    paddings = [0, 0, 0, 0], [1, 1, 1, 1], [0, 0, 1, 1], [1, 0, 0, 1]
    outputs = [
        pool("x", kernel_shape=kernel, strides=strides, pads=pads, ceil_mode=ceil_mode, **options)
        for kernel, strides, pads in itertools.product(
            ([2, 2], [3, 3], [2, 4]), ([1, 1], [2, 2], [3, 2]), paddings
        )
    ]
    outputs.append(pool("x", kernel_shape=[3, 3], strides=[2, 2], auto_pad="SAME_UPPER", **options))
    model.save(*outputs)
    compare()


def test_what_prepares_the_input_is_not_learned():
    def build(m):
        m.Mul(m.conv(m.Mul(m.Sub("x", channels(m)), channels(m)), 4, 4), channels(m))

    save(build)
    layers = compare().param.layer[1:]
    assert [[spec.lr_mult for spec in layer.param] for layer in layers] == [[0], [0], [], []]


@pytest.mark.parametrize(
    "build",
    [
        lambda m: m.conv("x", 3, 2),
        lambda m: m.conv("x", 3, 3, 3, group=3),
        lambda m: m.Add("x", m.conv("x", 3, 3)),
        lambda m: m.conv(m.Sub("x", m.normal(3, 1, 1)), 3, 2),
        lambda m: m.Mul("x", 2.0),
    ],
)
def test_the_net_takes_blue_first(build, logged):
    save(build, IMAGES)
    compare("--colors=bgr")
    assert "B, G, R" not in logged.text
    compare(swaps=True)
    assert "B, G, R" in logged.text


def test_sizes_that_are_free_or_fixed():
    save(resnet, ("batch", 3, "height", "width"))
    assert compare("--height=20", "--width=12", swaps=True).blobs["x"].shape == (3, 3, 20, 12)
    save(lambda m: m.linear(m.Reshape("x", [1, 256]), 256, 2), (1, 4, 8, 8))
    net = compare(batch=1)
    net.blobs["x"].reshape(5, 4, 8, 8)
    net.reshape()
    assert net.nodes[-1].top[0].shape == (5, 2)


@pytest.mark.parametrize(("family", "size"), [(mobilenet_v3, 2), (efficientnet, 4)])
def test_a_net_imported_at_a_tiny_size_takes_larger_images(family, size):
    save(family, ("batch", 3, size, size))
    net = compare(swaps=True)
    net.blobs["x"].reshape(2, 3, 32, 32)
    net.reshape()
    assert net.nodes[-1].top[0].shape == (2, 5)


def test_an_output_that_is_read_again_keeps_its_values():
    model = Model()
    first = model.conv("x", 4, 4)
    model.save(first, model.Relu(first))
    compare()


def test_half_precision_and_hdf5():
    model = Model()
    filters = model.normal(2, 4, 1, 1).astype(np.float16)
    model.Cast(model.Conv(model.Cast("x", to=10), filters), to=1)
    model.save()
    call("import_onnx", *FILES[:2], "net.caffemodel.h5")
    call("convert_weights", "net.caffemodel.h5", FILES[2])
    assert (binaryproto.read(FILES[2]).layers[0].blobs[0] == filters).all()


def names_in(model):
    model.save()
    return [node.name for node in make_net(import_onnx()).nodes[1:] if "split" not in node.name]


def test_layers_are_named_after_the_modules():
    old = Model()
    x = old.conv("x", 4, 4, name="/features/features.1/block/block.0/Conv")
    x = old.Relu(old.norm(x, 4, name="/features/features.1/bn/BatchNormalization"), name="/a/Relu")
    old.Flatten(old.Relu(old.Add(x, "x", name="/features/features.1/Add"), name="/a_1/Relu"))
    assert names_in(old) == [
        *("features.1.block.0", "features.1.bn", "features.1.bn_scale", "a", "features.1.add"),
        *("a_1", "flatten"),
    ]

    new = Model()
    x = new.Conv("x", new.stored(new.normal(4, 4, 1, 1), "layer1.conv.weight"), name="node_Conv_9")
    new.Relu(new.Add(new.Relu(x), "x"))
    scopes = [["layer1.bn", "bn"], ["layer1.relu", "relu"], ["add"], ["layer1.relu", "relu_1"]]
    for node, scope in zip(new.nodes, scopes, strict=True):
        node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=str(["", "layer1", *scope]))
    assert names_in(new) == ["layer1.conv", "layer1.relu", "layer1.add", "layer1.relu_2"]


def test_a_name_cannot_add_to_the_net():
    model = Model()
    model.Relu("x", name='a" } layer { type: "Python" }\n# \x1b[2J é')
    assert names_in(model) == ["a_layer_type_Python_2J"]


def test_a_caffe_net_comes_back_from_its_export():
    text = (
        inputs(x=(1, 3, 9, 9))
        + learned("Convolution", "x", "stem/3x3", 4, "kernel_size: 3")
        + layer("LRN", "stem/3x3", "norm")
        + layer("Pooling", "norm", "max", "pooling_param { kernel_size: 2 stride: 2 }")
        + layer("Pooling", "max", "ave", "pooling_param { pool: AVE kernel_size: 3 stride: 2 }")
        + learned("InnerProduct", "ave", "fc", 3)
    )
    net = make_net(text, phase=schema.TEST)
    Path(FILES[1]).write_text(text)
    binaryproto.write_weights(FILES[2], export_weights("", net.nodes))
    call("export_onnx", *FILES[1:], FILES[0])
    again = parameters(compare())
    for name, blob in parameters(net).items():
        assert (again[name].data == blob.data).all()
