"""SegNet's layers in ONNX."""

from mpicaffe.errors import require
from mpicaffe.forks.segnet.bn import EPS, measures
from mpicaffe.forks.segnet.dropout import drops
from mpicaffe.tools.onnx_export.arithmetic import scale_channels, standardize
from mpicaffe.tools.onnx_export.graph import INTEGER, Graph, LayerInfo, fixed


def bn(graph: Graph, info: LayerInfo) -> str:
    require(len(info.top_shapes) == 1, "its tops for the mean and the variance are not exported")
    x = standardize(graph, info.x, info.shape, EPS) if measures(info.param) else info.x
    return scale_channels(graph, x, info.shape, info.weights)


def dropout(graph: Graph, info: LayerInfo) -> str:
    require(not drops(info.param), "is random, because of sample_weights_test or its phase")
    return info.x


def upsample(graph: Graph, info: LayerInfo) -> str:
    height, width = fixed(info.top_shapes[0][2:])
    planes = graph.integers(0, 0, -1)
    x, mask = (graph.op("Reshape", each, planes) for each in info.inputs)
    shape = graph.op("Concat", graph.op("Shape", x, end=2), graph.integers(height * width), axis=0)
    places = graph.op("Cast", mask, to=INTEGER)
    y = graph.op("ScatterElements", graph.op("ConstantOfShape", shape), places, x, axis=2)
    return graph.op("Reshape", y, graph.integers(0, 0, height, width))
