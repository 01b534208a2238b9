"""SSD's layers in ONNX."""

from typing import NamedTuple

import numpy as np

from mpicaffe.errors import require
from mpicaffe.forks.ssd import export_nms
from mpicaffe.forks.ssd.boxes import CENTER_SIZE, CORNER_SIZE, Coding
from mpicaffe.tools.onnx_export.graph import Graph, LayerInfo, fixed


class Head(NamedTuple):
    """Values that begin with the axes of images and of priors. The first may be 1, for all."""

    codes: str  # then the boxes of a prior, and 4
    scores: str  # then the classes
    anchors: str  # the boxes that the codes start from
    variances: str


def permute(graph: Graph, info: LayerInfo) -> str:
    return graph.op("Transpose", info.x, perm=info.layer.order)


def normalize(graph: Graph, info: LayerInfo) -> str:
    options, rank = info.layer.options, len(info.shape)
    axes = list(range(1, rank)) if options.across_spatial else [1]
    squares = graph.op("ReduceSumSquare", info.x, axes=axes)
    unit = graph.op("Div", info.x, graph.op("Sqrt", graph.op("Add", squares, options.eps)))
    return graph.op("Mul", unit, info.weights[0].reshape(-1, *[1] * (rank - 2)))


def prior_box(graph: Graph, info: LayerInfo) -> str:
    cells, image = (fixed((*shape, 1, 1, 1)[2:4]) for shape in info.shapes)
    return graph.constant(info.layer.priors(*cells, *(info.layer.image_size or image)))


def detection_output(graph: Graph, info: LayerInfo) -> str:
    return detect(graph, info, read_head(graph, info))


def for_each_prior(graph: Graph, info: LayerInfo, value: str, *shape: int) -> str:
    return graph.reshape(value, None, (-1, info.layer.prior_count, *shape))


def read_head(graph: Graph, info: LayerInfo) -> Head:
    codes = for_each_prior(graph, info, info.x, info.layer.box_classes, 4)
    scores = for_each_prior(graph, info, info.inputs[1], info.layer.classes)
    priors = graph.cut(for_each_prior(graph, info, info.inputs[2], 1, 4), 0, [0], [2])
    return Head(codes, scores, *graph.several(2, "Split", priors, axis=0))


def detect(graph: Graph, info: LayerInfo, head: Head) -> str:
    layer = info.layer
    options, nms, count = layer.options, layer.options.nms_param, layer.prior_count
    require(
        nms.eta == 1 or nms.nms_threshold <= 0.5,
        f"has eta: {nms.eta:g}, but ONNX's NonMaxSuppression cannot lower its threshold as it goes",
    )
    labels = np.array([c for c in range(layer.classes) if c != options.background_label_id])
    top_k = min(nms.top_k, count) if nms.HasField("top_k") and nms.top_k >= 0 else count
    require(
        len(labels) and top_k and options.keep_top_k,
        "can never give a box: see its num_classes, top_k and keep_top_k",
    )
    boxes = decode(graph, layer.coding, head)
    scores = graph.op("Transpose", head.scores, perm=[0, 2, 1])
    scores = graph.op("Gather", scores, graph.integers(*labels), axis=1)
    scores, priors = export_nms.best(graph, scores, top_k)
    rows = graph.op("Mul", priors, graph.integers(layer.box_classes))
    rows = graph.op("Add", rows, graph.constant(labels[:, None] % layer.box_classes, np.int64))
    boxes = export_nms.take(
        graph, graph.reshape(boxes, None, (-1, count * layer.box_classes, 4)), rows
    )
    threshold = options.confidence_threshold if options.HasField("confidence_threshold") else None
    shape = len(labels), top_k
    is_kept = export_nms.suppress(graph, boxes, scores, shape, nms.nms_threshold, threshold)
    if 0 < options.keep_top_k < len(labels) * top_k:
        is_kept = export_nms.keep_best(graph, is_kept, scores, options.keep_top_k)
    boxes = graph.op("Clip", boxes, 0, 1) if layer.clips else boxes
    return export_nms.rows(graph, is_kept, graph.constant(labels[:, None]), scores, boxes)


def decode(graph: Graph, coding: Coding, head: Head) -> str:
    """As `Coding.decode`."""
    codes, _, priors, variances = head
    if coding.uses_variances:
        codes = graph.op("Mul", codes, variances)
    near, far = graph.several(2, "Split", priors, axis=-1)
    sizes = graph.op("Sub", far, near)
    if coding.kind == CORNER_SIZE:
        codes = graph.op("Mul", codes, graph.op("Concat", sizes, sizes, axis=-1))
    if coding.kind != CENTER_SIZE:
        return graph.op("Add", priors, codes)
    shifts, growths = graph.several(2, "Split", codes, axis=-1)
    centres = graph.affine(graph.op("Add", near, far), 0.5)
    centres = graph.op("Add", graph.op("Mul", shifts, sizes), centres)
    return export_nms.corners(graph, centres, graph.op("Mul", graph.op("Exp", growths), sizes))
