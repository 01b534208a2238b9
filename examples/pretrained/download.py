"""Fetch timm's ResNet-18, trained on ImageNet, and write it as output/resnet18.onnx.

With PyTorch, torch.onnx.export does this for any model. This script needs only
`pip install onnx huggingface_hub safetensors`.
"""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx
from onnx import helper


def resnet18(weights: Mapping[str, np.ndarray]) -> onnx.ModelProto:
    nodes = []

    def add(kind: str, name: str, *inputs: str, **attributes: object) -> str:
        nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def convolve(x: str, conv: str, norm: str, stride: int) -> str:
        pads = [weights[f"{conv}.weight"].shape[-1] // 2] * 4
        x = add("Conv", conv, x, f"{conv}.weight", strides=[stride] * 2, pads=pads)
        parts = (f"{norm}.{part}" for part in ("weight", "bias", "running_mean", "running_var"))
        return add("BatchNormalization", norm, x, *parts)

    x = add("Relu", "act1", convolve("data", "conv1", "bn1", 2))
    x = add("MaxPool", "maxpool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{stage}.{number}" for stage in range(1, 5) for number in range(2)):
        shrinks = f"{block}.downsample.0.weight" in weights
        y = convolve(x, f"{block}.conv1", f"{block}.bn1", 2 if shrinks else 1)
        y = convolve(add("Relu", f"{block}.act1", y), f"{block}.conv2", f"{block}.bn2", 1)
        if shrinks:
            x = convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", 2)
        x = add("Relu", f"{block}.act2", add("Add", f"{block}.add", y, x))
    x = add("Flatten", "flatten", add("GlobalAveragePool", "global_pool", x))
    add("Gemm", "score", x, "fc.weight", "fc.bias", transB=1)

    data, score = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
        for name, shape in (("data", ["batch", 3, 224, 224]), ("score", ["batch", 1000]))
    )
    read = {name for node in nodes for name in node.input}
    tensors = [onnx.numpy_helper.from_array(weights[key], key) for key in weights if key in read]
    graph = helper.make_graph(nodes, "resnet18", [data], [score], tensors)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


if __name__ == "__main__":
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    model = resnet18(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    Path("output").mkdir(exist_ok=True)
    onnx.save(model, "output/resnet18.onnx")
