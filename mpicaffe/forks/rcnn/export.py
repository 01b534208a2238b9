"""R-CNN's layers in ONNX."""

from typing import Any

from mpicaffe.forks.rcnn.dropout import gain
from mpicaffe.tools.onnx_export.graph import Graph, Site


def dropout(graph: Graph, site: Site) -> str:
    return graph.affine(site.x, gain(site.param.dropout_param))


def roi_pooling(graph: Graph, site: Site) -> str:
    param: Any = site.param
    options, rois = param.roi_pooling_param, site.shapes[1]
    return graph.op(
        "MaxRoiPool",
        site.x,
        graph.reshape(site.inputs[1], rois, (rois[0], 5)),
        pooled_shape=[options.pooled_h, options.pooled_w],
        spatial_scale=options.spatial_scale,
    )
