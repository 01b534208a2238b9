"""TSN's layers in ONNX."""

from mpicaffe.forks.tsn.normalize import Normalize
from mpicaffe.tools.onnx_export.graph import Graph, LayerInfo


def gather(graph: Graph, info: LayerInfo) -> list[str]:
    return [graph.op("Identity", x) for x in info.inputs]


def normalize(graph: Graph, info: LayerInfo) -> str:
    x = graph.pad_axes(info.x, len(info.shape), 4)
    sums = graph.op("Add", graph.op("ReduceSumSquare", x, axes=[1, 2, 3]), Normalize.eps)
    return graph.op("Div", x, graph.op("Sqrt", sums))
