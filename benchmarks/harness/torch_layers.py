"""A Caffe net as PyTorch modules, described in plain data for torch_peer.py."""

import json
from pathlib import Path
from typing import Any

from harness.data_sets import record_shapes
from harness.workload import SGD, Workload, reference_net
from mpicaffe.net import Net
from mpicaffe.net.node import Node

Module = tuple[str, dict[str, Any]]  # a class's name, and its arguments


def write_description(workload: Workload) -> Path:
    net, path = reference_net(workload), workload.folder / f"{workload.name}.json"
    description = describe(net)
    source = net.param.layer[0].data_param.source
    if source and len(shapes := record_shapes(source)) > 1:
        description["sizes"] = [shape[1:] for shape in shapes]
    path.write_text(json.dumps(description))
    return path


def describe(net: Net) -> dict[str, Any]:
    """Written the way that a PyTorch user would."""
    aliases: dict[str, str] = {}
    layers: list[dict[str, Any]] = []
    for node in net.nodes:
        layer = node.layer.param
        bottom = [aliases.get(name, name) for name in layer.bottom]
        frozen = any(spec.lr_mult == 0 for spec in layer.param[:1])
        if layer.type == "Split":
            aliases |= dict.fromkeys(layer.top, bottom[0])
        elif layer.type == "Scale" and len(bottom) == 1:  # PyTorch's BatchNorm includes it
            aliases[layer.top[0]], layers[-1]["frozen"] = bottom[0], frozen
        elif layer.type == "SoftmaxWithLoss":
            scores = node.bottom[0].shape
        elif bottom:
            kind, options = _module(node)
            if kind == "Add":  # as in `out += shortcut`: no backward needs the last layer's result
                last = layers[-1]
                if last["top"] in layer.bottom and last["kind"].startswith(("Conv", "BatchNorm")):
                    options["inplace"] = True
                    bottom.insert(0, bottom.pop(bottom.index(last["top"])))
            layers.append(
                {
                    "kind": kind,
                    "options": options,
                    "bottom": [name for name in bottom if name != "cont"],
                    "top": layer.top[0],
                    "frozen": frozen,
                    "eval": layer.batch_norm_param.use_global_stats,
                }
            )
    return {
        "shape": net.blobs["data"].shape,
        "labels": net.blobs["label"].shape,
        "layers": layers,
        "sgd": SGD,
        # The peer checks itself against these two.
        "scores": scores,
        "learned": sum(map(_learned, net.nodes)),
    }


def _learned(node: Node) -> int:
    """The parameters that PyTorch should train for this layer. Its LSTM has each bias twice."""
    param, counts = node.layer.param, [blob.count for blob in node.layer.blobs]
    if param.type == "BatchNorm" or any(spec.lr_mult == 0 for spec in param.param):
        return 0
    return sum(counts) + (counts[1] if param.type == "LSTM" else 0)


def _module(node: Node) -> Module:
    layer, shape = node.layer, node.bottom[0].shape
    spec: Any = layer.op.spec if layer.op else None
    match layer.param.type:
        case "Convolution" | "Deconvolution":
            kind = "ConvTranspose" if spec.transposed else "Conv"
            sizes = {"in_channels": shape[1], "out_channels": node.top[0].shape[1]}
            rest = {"groups": spec.groups, "dilation": spec.dilation, "bias": len(layer.blobs) > 1}
            return f"{kind}{len(shape) - 2}d", sizes | _window(spec) | rest
        case "Pooling" if layer.param.pooling_param.global_pooling:
            return "AdaptiveAvgPool2d", {"output_size": 1}
        case "Pooling" | "NdPooling":
            kind = "MaxPool" if spec.method == "max" else "AvgPool"
            window = _window(getattr(layer, "window", spec))
            return f"{kind}{len(shape) - 2}d", window | {"ceil_mode": True}
        case "InnerProduct":
            (outputs, inputs), axis = layer.blobs[0].shape, layer.param.inner_product_param.axis
            return "Linear", {"axis": axis, "in_features": inputs, "out_features": outputs}
        case "Embed":
            words, size = layer.blobs[0].shape
            return "Embedding", {"num_embeddings": words, "embedding_dim": size}
        case "LSTM":
            return "RunningLSTM", {"input_size": shape[2], "hidden_size": node.top[0].shape[2]}
        case "LRN":
            return "LocalResponseNorm", {"size": spec.size, "alpha": spec.alpha, "beta": spec.beta}
        case "BatchNorm":
            return f"BatchNorm{len(shape) - 2}d", {"num_features": shape[1]}
        case "Dropout":
            return "Dropout", {"p": layer.param.dropout_param.dropout_ratio}
        case "ReLU":
            return "ReLU", {"inplace": True}
        case "Swish":
            return "SiLU", {"inplace": True}
        case "PReLU":
            return "PReLU", {"num_parameters": shape[1]}
        case "ShuffleChannel":
            return "ChannelShuffle", {"groups": layer.param.shuffle_channel_param.group}
        case "Crop":
            return "Crop", {"offset": layer.param.crop_param.offset[0]}
        case "Axpy" | "Concat" | "Sigmoid":
            return layer.param.type, {}
    return {"Eltwise": "Add", "Scale": "Excite"}[layer.param.type], {}


def _window(spec: Any) -> dict[str, Any]:
    return {"kernel_size": spec.kernel, "stride": spec.stride, "padding": spec.pad}
