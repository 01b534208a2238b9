"""R-CNN's layers in ONNX."""

from typing import Any

from mpicaffe.forks.rcnn.dropout import gain
from mpicaffe.tools.onnx_export.graph import Graph, LayerInfo


def dropout(graph: Graph, info: LayerInfo) -> str:
    return graph.affine(info.x, gain(info.param.dropout_param))


def roi_pooling(graph: Graph, info: LayerInfo) -> str:
    param: Any = info.param
    options, rois = param.roi_pooling_param, info.shapes[1]
    return graph.op(
        "MaxRoiPool",
        info.x,
        graph.reshape(info.inputs[1], rois, (rois[0], 5)),
        pooled_shape=[options.pooled_h, options.pooled_w],
        spatial_scale=options.spatial_scale,
    )
