"""MobileNet-YOLO's layers in ONNX."""

from typing import Any

from mpicaffe.forks.yolo.resampling import reorg_move, upsampling_scale
from mpicaffe.tools.onnx_export.graph import Graph, LayerInfo, fixed


def relu6(graph: Graph, info: LayerInfo) -> str:
    param: Any = info.param
    if leak := param.relu6_param.negative_slope:
        return graph.op("Min", graph.op("LeakyRelu", info.x, alpha=leak), 6)
    return graph.op("Clip", info.x, 0, 6)


def upsample(graph: Graph, info: LayerInfo) -> str:
    scale = upsampling_scale(info.param)
    nearest = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return graph.op("Resize", info.x, "", [1, 1, scale, scale], **nearest)


def reorg(graph: Graph, info: LayerInfo) -> str:
    param: Any = info.param
    view, order = reorg_move(param.reorg_param, [info.shape[0], *fixed(info.shape[1:])])
    moved = graph.op("Transpose", graph.reshape(info.x, info.shape, view), perm=order)
    return graph.reshape(moved, None, info.top_shapes[0])
