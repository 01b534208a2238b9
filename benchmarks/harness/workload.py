"""One benchmark net, laid out in a folder for each of the programs that train it."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mpicaffe.core.context import Context
from mpicaffe.engines import create_engine
from mpicaffe.formats import prototxt, schema
from mpicaffe.net import Net
from mpicaffe.net.node import Node

NETS = Path(__file__).resolve().parents[1] / "nets"
SGD = {"lr": 0.001, "momentum": 0.9, "weight_decay": 0.0005}
_RECORDS = 512
_ON_REQUEST = ("prelu_face", "se_swish")  # they time the GPU's kernels for the cheap layers


@dataclass
class Workload:
    name: str
    folder: Path
    batch_size: int

    @property
    def description(self) -> Path:
        return self.folder / f"{self.name}.json"

    def solver(self, steps: int, extra: str = "", *, last: int = 0) -> Path:
        """Trains `steps` steps to warm up, then `steps` more between two progress lines.

        With `last`, it goes on up to that iteration.
        """
        path = self.folder / "solver.prototxt"
        path.write_text(
            f'net: "{NETS / self.name}.prototxt" solver_mode: CPU snapshot_after_train: false\n'
            f'lr_policy: "fixed" base_lr: {SGD["lr"]} momentum: {SGD["momentum"]}\n'
            f"weight_decay: {SGD['weight_decay']} random_seed: 1\n"
            f"display: {steps} max_iter: {last or 2 * steps + 1} {extra}\n"
        )
        return path


def net_names() -> list[str]:
    """Those that a benchmark times unless it is given others."""
    return sorted(path.stem for path in NETS.iterdir() if path.stem not in _ON_REQUEST)


def prepare(name: str, folder: Path) -> Workload:
    param = _definition(name, folder)
    data = param.layer[0].data_param
    database = Path(data.source)
    if not database.exists():
        _write_database(database, [int(size) for size in re.findall(r"\d+", database.name)])
    workload = Workload(name, folder, data.batch_size)
    workload.description.write_text(json.dumps(describe(param)))
    return workload


def reference_net(workload: Workload) -> Net:
    return Net(_definition(workload.name, workload.folder), Context(create_engine("reference"), 0))


def _definition(name: str, folder: Path) -> schema.NetParameter:
    param = prototxt.read_net(str(NETS / f"{name}.prototxt"))
    data = param.layer[0].data_param
    data.source, param.state.phase = str(folder / data.source), schema.TRAIN
    return param


def _write_database(path: Path, shape: list[int]) -> None:
    import lmdb  # launch/gpu-check does without

    random = np.random.default_rng(0)
    channels, height, width = shape
    with (
        lmdb.open(str(path), map_size=2**30, lib_version=0) as environment,
        environment.begin(write=True) as transaction,
    ):
        for index in range(_RECORDS):
            pixels = random.bytes(channels * height * width)
            datum = schema.Datum(
                channels=channels, height=height, width=width, data=pixels, label=index % 10
            )
            transaction.put(b"%08d" % index, datum.SerializeToString())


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
