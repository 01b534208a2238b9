"""Small ONNX models, built node by node, and what ONNX Runtime and their import make of them."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from mpicaffe.formats import schema, snapshot_files
from mpicaffe.net.weights import import_weights
from tests.support.nets import make_net
from tests.support.results import assert_close
from tests.support.tool_cases import call

FILES = ("model.onnx", "net.prototxt", "net.caffemodel")


class Model:
    """`model.Relu(x)` adds a node and gives its result. Arrays, lists and numbers are stored."""

    def __init__(self, shape=("batch", 4, 8, 8), opset=18):
        self.shape, self.opset, self.nodes, self.tensors = shape, opset, [], []
        self.random = np.random.RandomState(0)

    def __getattr__(self, kind):
        def add(*inputs, name="", **attributes):
            names = [each if isinstance(each, str) else self.stored(each) for each in inputs]
            result = f"value{len(self.nodes)}"
            self.nodes.append(helper.make_node(kind, names, [result], name, **attributes))
            return result

        return add

    def stored(self, values, name=""):
        array = np.asarray(values)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.tensors.append(numpy_helper.from_array(array, name or f"stored{len(self.tensors)}"))
        return self.tensors[-1].name

    def constant(self, values):
        self.stored(values)
        return self.Constant(value=self.tensors.pop())

    def normal(self, *shape):
        return self.random.normal(0, 1.5 / np.prod(shape[1:]) ** 0.5, shape)

    def conv(self, x, channels, outputs, kernel=1, stride=1, group=1, bias=False, **attributes):
        if "auto_pad" not in attributes:
            attributes.setdefault("pads", [kernel // 2] * 4)
        weights = [self.normal(outputs, channels // group, kernel, kernel), self.normal(outputs)]
        return self.Conv(x, *weights[: 1 + bias], strides=[stride] * 2, group=group, **attributes)

    def norm(self, x, channels, **attributes):
        gain, variance = self.random.uniform(0.5, 2, (2, channels))
        shift, mean = self.random.normal(0, 0.5, (2, channels))
        return self.BatchNormalization(x, gain, shift, mean, variance, **attributes)

    def linear(self, x, inputs, outputs):
        return self.Gemm(x, self.normal(outputs, inputs), self.normal(outputs), transB=1)

    def proto(self, *outputs):
        outputs = outputs or self.nodes[-1].output[:1]
        ends = [helper.make_tensor_value_info(name, 1, None) for name in outputs]
        data = helper.make_tensor_value_info("x", 1, self.shape)
        graph = helper.make_graph(self.nodes, "graph", [data], ends, self.tensors)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=8)

    def save(self, *outputs, **options):
        onnx.save(self.proto(*outputs), FILES[0], **options)


def import_onnx(*flags):
    """Returns the net's text."""
    call("import_onnx", *FILES, "--overwrite", *flags)
    return Path(FILES[1]).read_text()


def with_weights(net):
    import_weights(net.nodes, snapshot_files.read_weights(FILES[2]))
    return net


def compare(*flags, batch=3, swaps=False):
    """Import model.onnx, and run both. Returns the net."""
    net = with_weights(make_net(import_onnx(*flags), "reference", phase=schema.TEST))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(FILES[0], options)
    (name,) = (end.name for end in session.get_inputs())
    blob = net.blobs[name]
    x = np.random.RandomState(1).normal(0, 2, (batch, *blob.shape[1:])).astype(np.float32)
    blob.reshape(*x.shape)
    blob.data[...] = x[:, ::-1] if swaps else x
    net.forward()
    for end, wanted in zip(session.get_outputs(), session.run(None, {name: x}), strict=True):
        assert net.blobs[end.name].shape == wanted.shape
        assert_close(net.blobs[end.name].data, wanted, 1e-4, end.name)
        assert batch == 1 or np.ptp(wanted, axis=0).max() > 0.01 * np.abs(wanted).max()
    return net
