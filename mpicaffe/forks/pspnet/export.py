"""PSPNet's BN in ONNX."""

from typing import Any

from mpicaffe.forks.pspnet.bn import measures
from mpicaffe.tools.onnx_export.arithmetic import scale_channels, standardize
from mpicaffe.tools.onnx_export.graph import Graph, LayerInfo


def bn(graph: Graph, info: LayerInfo) -> str:
    param: Any = info.param
    eps, rows = param.bn_param.eps, [blob.ravel() for blob in info.weights]
    if not measures(param):
        return graph.op("BatchNormalization", info.x, *rows, epsilon=eps)
    return scale_channels(graph, standardize(graph, info.x, info.shape, eps), info.shape, rows[:2])
