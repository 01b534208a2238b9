"""R-CNN's layers in ONNX."""

from mpicaffe.tools.onnx_export.graph import Graph, Site


def dropout(graph: Graph, site: Site) -> str:
    return graph.affine(site.x, 1 - site.param.dropout_param.dropout_ratio)
