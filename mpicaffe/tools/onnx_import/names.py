"""Names for layers and blobs, from those of the modules that were exported."""

import re
from collections.abc import Sequence
from typing import Any

_LONGEST = 100


def cleaned(name: str) -> str:
    """What needs no escaping in a prototxt, a log or a flag."""
    return re.sub(r"[^\w./-]+", "_", name[-_LONGEST:], flags=re.ASCII).strip("./_")


def layer_names(nodes: Sequence[Any]) -> list[str]:
    """A node gets its module's name. In a module that holds others, its operator's is added."""
    modules = [cleaned(_module(node)) for node in nodes]
    parents = {name[: dot.start()] for name in modules for dot in re.finditer(r"\.", name)}
    return [
        cleaned(f"{name}.{node.op_type.lower()}") if not name or name in parents else name
        for node, name in zip(nodes, modules, strict=True)
    ]


def _module(node: Any) -> str:
    # A convolution that has swallowed its BatchNorm is listed under that, but its weights are not.
    if node.op_type in ("Conv", "Gemm") and node.input[1].endswith(".weight"):
        return node.input[1].removesuffix(".weight")
    for entry in node.metadata_props:
        if entry.key == "pkg.torch.onnx.name_scopes":  # ['', 'layer1', 'layer1.0', 'add']
            return "".join(re.findall(r"'([^']*)'", entry.value)[-2:-1])
    if not node.name.startswith("/"):
        return node.name.rpartition("/")[0] or node.name
    path: list[str] = []  # PyTorch's older exporter: /layer1/layer1.0/conv1/Conv
    for part in node.name.split("/")[1:-1]:
        if path and part.startswith(f"{path[-1]}."):
            path.pop()
        path.append(part)
    return ".".join(path)
