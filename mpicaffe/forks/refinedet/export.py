"""RefineDet's DetectionOutput in ONNX."""

from mpicaffe.forks.ssd import export as ssd
from mpicaffe.tools.onnx_export.graph import Graph, LayerInfo


def detection_output(graph: Graph, info: LayerInfo) -> str:
    layer, head = info.layer, ssd.read_head(graph, info)
    for probabilities in info.inputs[3:4]:
        objectness = graph.cut(ssd.for_each_prior(graph, info, probabilities, 2), 2, [1], [2])
        is_object = graph.op("GreaterOrEqual", objectness, layer.options.objectness_score)
        background = [label == 0 for label in range(layer.classes)]
        head = head._replace(scores=graph.op("Where", is_object, head.scores, background))
    for codes in info.inputs[4:]:
        first_stage = head._replace(codes=ssd.for_each_prior(graph, info, codes, 1, 4))
        head = head._replace(anchors=ssd.decode(graph, layer.coding, first_stage))
    return ssd.detect(graph, info, head)
