"""MobileNet-YOLO's layers in ONNX."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mpicaffe.forks.ssd import export_nms
from mpicaffe.forks.yolo.grid import FIRST_CLASS, OBJECTNESS, Grid
from mpicaffe.forks.yolo.resampling import reorg_move, upsampling_scale
from mpicaffe.tools.onnx_export.graph import END, FLOAT, Graph, LayerInfo, fixed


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


def yolov3_detection_output(graph: Graph, info: LayerInfo) -> str:
    threshold = info.layer.options.confidence_threshold
    return _detect(graph, info, lambda logits: graph.op("Sigmoid", logits), threshold)


def yolo_detection_output(graph: Graph, info: LayerInfo) -> str:
    threshold = _just_below(info.layer.options.confidence_threshold)
    return _detect(graph, info, lambda logits: graph.op("Softmax", logits), threshold)


def _just_below(threshold: float) -> float:
    """For a test that ONNX makes with > and the fork with >=."""
    return float(np.nextafter(np.float32(threshold), np.float32(-1)))


def _detect(
    graph: Graph, info: LayerInfo, probabilities: Callable[[str], str], threshold: float
) -> str:
    for shape in info.shapes:
        fixed(shape[1:])
    slots = [_slots(graph, *each) for each in zip(info.layer.grids, info.inputs, strict=True)]
    values, boxes = (graph.op("Concat", *parts, axis=1) for parts in zip(*slots, strict=True))
    logits = graph.cut(values, 2, [FIRST_CLASS], [END])
    objectness = graph.op("Sigmoid", graph.cut(values, 2, [OBJECTNESS], [FIRST_CLASS]))
    scores = graph.op("Mul", objectness, graph.op("ReduceMax", probabilities(logits), axes=[2]))
    labels = graph.op("Add", graph.op("Cast", graph.op("ArgMax", logits, axis=2), to=FLOAT), 1)

    # Boxes suppress each other whatever their classes, so they are one group.
    count = sum(int(np.prod(grid.shape[1:])) for grid in info.layer.grids)
    scores, order = export_nms.best(graph, graph.reshape(scores, None, (-1, 1, count)), count)
    boxes = export_nms.take(graph, boxes, order)
    labels = graph.reshape(export_nms.take(graph, labels, order), None, (-1, 1, count))
    overlap = _just_below(info.layer.options.nms_threshold)
    is_kept = export_nms.suppress(graph, boxes, scores, (1, count), overlap, threshold)
    return export_nms.rows(graph, is_kept, labels, scores, boxes)


def _slots(graph: Graph, grid: Grid, head: str) -> tuple[str, str]:
    """For each image and slot, the head's values and the box. See `Grid.decode`."""
    rows, columns, anchors = np.indices(grid.shape[1:]).reshape(3, -1)
    values = graph.op("Transpose", head, perm=[0, 2, 3, 1])
    values = graph.reshape(values, None, (-1, len(rows), FIRST_CLASS + grid.classes))
    offsets = graph.op("Sigmoid", graph.cut(values, 2, [0], [2]))
    centres = graph.op("Add", offsets, np.column_stack([columns, rows]))
    growths = graph.op("Exp", graph.cut(values, 2, [2], [4]))
    sizes = graph.op("Mul", growths, (grid.anchors[:, anchors] / grid.cells).T)
    return values, export_nms.corners(graph, graph.op("Div", centres, grid.cells.T), sizes)
