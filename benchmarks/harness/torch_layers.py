"""A Caffe net as PyTorch modules, described in plain data for torch_peer.py."""

from typing import Any

from harness.workload import SGD
from mpicaffe.core.context import Context
from mpicaffe.engines import create_engine
from mpicaffe.formats import schema
from mpicaffe.net import Net
from mpicaffe.net.node import Node


def describe(param: schema.NetParameter) -> dict[str, Any]:
    """The net as PyTorch modules, written the way that a PyTorch user would."""
    net = Net(param, Context(create_engine("reference"), seed=0))
    aliases: dict[str, str] = {}
    layers = []
    for node in net.nodes[1:]:
        layer = node.layer.param
        bottom = [aliases.get(name, name) for name in layer.bottom]
        if layer.type in ("Split", "Scale") and len(bottom) == 1:  # BatchNorm2d includes the Scale
            aliases |= dict.fromkeys(layer.top, bottom[0])
        elif layer.type != "SoftmaxWithLoss":
            kind, options = _module(node)
            layers.append({"kind": kind, "options": options, "bottom": bottom, "top": layer.top[0]})
    return {"shape": net.blobs["data"].shape, "layers": layers, "sgd": SGD}


def _module(node: Node) -> tuple[str, dict[str, Any]]:
    layer, shape = node.layer, node.bottom[0].shape
    spec: Any = layer.op.spec if layer.op else None
    match layer.param.type:
        case "Convolution":
            sizes = {"in_channels": shape[1], "out_channels": spec.outputs, "groups": spec.groups}
            return "Conv2d", sizes | _window(spec) | {"bias": spec.bias}
        case "Pooling" if layer.param.pooling_param.global_pooling:
            return "AdaptiveAvgPool2d", {"output_size": 1}
        case "Pooling":
            kind = "MaxPool2d" if spec.method == "max" else "AvgPool2d"
            return kind, _window(spec) | {"ceil_mode": True}
        case "InnerProduct":
            outputs, inputs = layer.blobs[0].shape
            return "Linear", {"in_features": inputs, "out_features": outputs}
        case "LRN":
            return "LocalResponseNorm", {"size": spec.size, "alpha": spec.alpha, "beta": spec.beta}
        case "BatchNorm":
            return "BatchNorm2d", {"num_features": shape[1]}
        case "Dropout":
            return "Dropout", {"p": spec.ratio}
        case "ReLU":
            return "ReLU", {"inplace": True}
        case "Swish":
            return "SiLU", {"inplace": True}
        case "PReLU":
            return "PReLU", {"num_parameters": shape[1]}
    plain = {"Eltwise": "Add", "Concat": "Concat", "Scale": "Excite", "Sigmoid": "Sigmoid"}
    return plain[layer.param.type], {}


def _window(spec: Any) -> dict[str, Any]:
    return {"kernel_size": spec.kernel, "stride": spec.stride, "padding": spec.pad}
