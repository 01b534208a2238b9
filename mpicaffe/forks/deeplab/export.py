"""DeepLab's Padding in ONNX."""

from typing import Any

from mpicaffe.tools.onnx_export.graph import Graph, LayerInfo


def padding(graph: Graph, info: LayerInfo) -> str:
    param: Any = info.param
    before, after = param.padding_param.pad_beg, param.padding_param.pad_end
    return graph.op("Pad", info.x, graph.integers(0, 0, before, before, 0, 0, after, after))
