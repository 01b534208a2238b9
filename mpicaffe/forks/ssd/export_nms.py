"""From candidates to a detector's rows, in ONNX.

Scores are images x groups x candidates, and only boxes of one group suppress each other.
"""

import numpy as np

from mpicaffe.tools.onnx_export.graph import FLOAT, INTEGER, Graph


def corners(graph: Graph, centres: str, sizes: str) -> str:
    halves = graph.affine(sizes, 0.5)
    ends = (graph.op(kind, centres, halves) for kind in ("Sub", "Add"))
    return graph.op("Concat", *ends, axis=-1)


def best(graph: Graph, scores: str, count: int) -> list[str]:
    """The highest along the last axis, falling, and their places."""
    return graph.several(2, "TopK", scores, graph.integers(count))


def take(graph: Graph, table: str, places: str) -> str:
    """For each image, the rows of its table at its places."""
    return graph.op("GatherND", table, _with_last_axis(graph, places), batch_dims=1)


def suppress(
    graph: Graph,
    boxes: str,
    scores: str,
    shape: tuple[int, int],
    overlap: float,
    threshold: float | None,
) -> str:
    """For each score, whether its box is kept. `shape` counts the groups and their candidates."""
    near, far = graph.several(2, "Split", boxes, axis=-1)
    # ONNX would turn a box that ends before it begins around. It is to overlap nothing.
    boxes = graph.op("Concat", near, graph.op("Max", near, far), axis=-1)
    # Each group has boxes of its own, so it poses as an image.
    flat = graph.reshape(scores, None, (-1, 1, shape[1]))
    chosen = graph.op(
        "NonMaxSuppression",
        graph.reshape(boxes, None, (-1, shape[1], 4)),
        flat,
        graph.integers(shape[1]),
        [min(overlap, 1)],
        *([] if threshold is None else [[threshold]]),
    )
    ones = graph.op("Expand", 1, graph.op("Shape", chosen, end=1))
    marks = graph.op("ScatterND", _zeros_like(graph, flat), chosen, ones)
    return graph.op("Greater", graph.reshape(marks, None, (-1, *shape)), 0)


def keep_best(graph: Graph, is_kept: str, scores: str, count: int) -> str:
    """Narrows `is_kept` to `count` boxes in each image."""
    flat = graph.op("Flatten", graph.op("Where", is_kept, scores, -np.inf))
    places = best(graph, flat, count)[1]
    ones = graph.op("Expand", 1, graph.op("Shape", places))
    marks = graph.op("ScatterElements", _zeros_like(graph, flat), places, ones, axis=1)
    marks = graph.op("Reshape", marks, graph.op("Shape", scores))
    return graph.op("And", is_kept, graph.op("Greater", marks, 0))


def rows(graph: Graph, is_kept: str, labels: str, scores: str, boxes: str) -> str:
    """DetectionOutput's top. `labels` is broadcast to the scores."""
    places = graph.op("Transpose", graph.op("NonZero", is_kept))
    labels = graph.op("Expand", labels, graph.op("Shape", scores))
    images = graph.op("Cast", graph.cut(places, 1, [0], [1]), to=FLOAT)
    columns = (_with_last_axis(graph, labels), _with_last_axis(graph, scores), boxes)
    found = graph.op("Concat", images, *(graph.op("GatherND", c, places) for c in columns), axis=1)

    # If the batch has no box at all, each image gets a row with -1 after its number.
    is_empty = graph.op("Equal", graph.op("Shape", places, end=1), graph.integers(0))
    count = graph.op(
        "Mul", graph.op("Shape", scores, end=1), graph.op("Cast", is_empty, to=INTEGER)
    )
    numbers = graph.op("Range", 0, graph.op("Squeeze", graph.op("Cast", count, to=FLOAT)), 1)
    is_first = np.arange(7) == 0
    blanks = graph.op("Sub", graph.op("Mul", _with_last_axis(graph, numbers), is_first), ~is_first)
    top = graph.op("Unsqueeze", graph.op("Concat", found, blanks, axis=0), graph.integers(0, 1))
    graph.varying[top] = {2: f"{graph.scope}_boxes"}
    return top


def _with_last_axis(graph: Graph, value: str) -> str:
    return graph.op("Unsqueeze", value, graph.integers(-1))


def _zeros_like(graph: Graph, value: str) -> str:
    return graph.op("ConstantOfShape", graph.op("Shape", value))
