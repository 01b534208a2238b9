"""Gather and Scatter in ONNX."""

from mpicaffe.tools.onnx_export.graph import Graph, LayerInfo


def gather(graph: Graph, info: LayerInfo) -> list[str]:
    return [graph.op("Identity", x) for x in info.inputs]
