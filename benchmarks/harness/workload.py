"""One benchmark net, laid out in a folder for each of the programs that train it."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import data_sets
from mpicaffe.core.context import Context
from mpicaffe.engines import create_engine
from mpicaffe.formats import prototxt, schema
from mpicaffe.net import Net

NETS = Path(__file__).resolve().parents[1] / "nets"
SGD = {"lr": 0.001, "momentum": 0.9, "weight_decay": 0.0005}
# Three nets are in no group. se_swish times the GPU's kernels for the cheap layers, and
# mobilenet_v2 and se_resnet time forward alone.
GROUPS = {
    "classic": (
        *("caffenet", "cifar_quick", "inception", "lenet", "mobilenet"),
        *("resnet20", "resnet50", "squeezenet", "vgg11"),
    ),
    "families": (
        *("deeplab", "densenet", "fcn", "inception_v3", "lstm", "mlp"),
        *("prelu_face", "resnext", "se_depthwise", "shufflenet", "unet", "video3d"),
    ),
    "habits": ("fine_tuning", "many_sizes"),
}


@dataclass
class Workload:
    name: str
    folder: Path
    batch_size: int

    @property
    def statistics(self) -> Path:
        """Weights for the BatchNorm layers that use stored statistics, if there are any."""
        return self.folder / f"{self.name}_statistics.caffemodel"

    def solver(self, steps: int, extra: str = "", *, last: int = 0) -> Path:
        """Trains `steps` steps to warm up, then `steps` more between two progress lines.

        With `last`, it goes on up to that iteration.
        """
        path = self.folder / "solver.prototxt"
        weights = f'weights: "{self.statistics}"' * self.statistics.exists()
        path.write_text(
            f'net: "{NETS / self.name}.prototxt" solver_mode: CPU snapshot_after_train: false\n'
            f'lr_policy: "fixed" base_lr: {SGD["lr"]} momentum: {SGD["momentum"]}\n'
            f"weight_decay: {SGD['weight_decay']} random_seed: 1 {weights}\n"
            f"display: {steps} max_iter: {last or 2 * steps + 1} {extra}\n"
        )
        return path


def net_names() -> list[str]:
    """Those that a benchmark times unless it is given others."""
    return [name for names in GROUPS.values() for name in names]


def add_nets_argument(parser: argparse.ArgumentParser, default: Sequence[str] = ()) -> None:
    parser.add_argument(
        "nets",
        nargs="*",
        default=default or net_names(),
        action=_ExpandGroups,
        help=f"files of benchmarks/nets without their suffix, or the groups {', '.join(GROUPS)}",
    )


class _ExpandGroups(argparse.Action):
    def __call__(self, parser: Any, options: Any, words: Any, flag: Any = None) -> None:
        options.nets = [name for word in words for name in GROUPS.get(word, [word])]
        for name in options.nets:
            if not (NETS / f"{name}.prototxt").exists():
                parser.error(f"there is no net {name} in {NETS}")


def prepare(name: str, folder: Path) -> Workload:
    """Writes the net's data. A job must run in `folder` to find it."""
    param = prototxt.read_net(str(NETS / f"{name}.prototxt"))
    readers = _readers(param)
    for reader in readers:
        if not (folder / reader.source).exists():
            data_sets.write(folder / reader.source)
    workload = Workload(name, folder, readers[0].batch_size)
    if any(layer.batch_norm_param.use_global_stats for layer in param.layer):
        _write_statistics(workload)
    return workload


def definition(workload: Workload) -> schema.NetParameter:
    """The training net, which finds its data from any folder."""
    param = prototxt.read_net(str(NETS / f"{workload.name}.prototxt"))
    param.state.phase = schema.TRAIN
    for reader in _readers(param):
        reader.source = str(workload.folder / reader.source)
    return param


def reference_net(workload: Workload) -> Net:
    return Net(definition(workload), Context(create_engine("reference"), 0))


def _readers(param: schema.NetParameter) -> list[Any]:
    options = ((layer.data_param, layer.hdf5_data_param) for layer in param.layer)
    return [reader for pair in options for reader in pair if reader.source]


def _write_statistics(workload: Workload) -> None:
    """A mean of 0 and a variance of 1, where a new layer has zeros for both."""
    weights = schema.NetParameter()
    for node in reference_net(workload).nodes:
        if node.layer.param.batch_norm_param.use_global_stats:
            layer = weights.layer.add(name=node.layer.param.name, type="BatchNorm")
            for blob, value in zip(node.layer.blobs, (0, 1, 1), strict=True):
                layer.blobs.add(shape={"dim": blob.shape}, data=[value] * blob.shape[0])
    workload.statistics.write_bytes(weights.SerializeToString())
