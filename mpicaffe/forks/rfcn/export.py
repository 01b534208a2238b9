"""PSROIPooling in ONNX, which has no such operator: a bin's sum is four entries of a table of
running sums.
"""

from typing import Any

import numpy as np
import onnx

from mpicaffe.forks.rfcn.psroi_pooling import LEAST_EXTENT
from mpicaffe.tools.onnx_export.graph import FLOAT, INTEGER, Graph, LayerInfo, fixed


def psroi_pooling(graph: Graph, info: LayerInfo) -> str:
    param: Any = info.param
    options = param.psroi_pooling_param
    side, depth = options.group_size, options.output_dim
    height, width = fixed(info.shape[2:])

    rois = graph.op("Reshape", info.inputs[1], graph.integers(-1, 5, 1))
    image, left, top, right, bottom = graph.several(5, "Split", rois, axis=1)  # RoIs x 1 x 1
    rows = _bins(graph, options, top, bottom, (side, 1), height)
    columns = _bins(graph, options, left, right, (1, side), width)

    def whole(value: Any) -> str:
        return graph.constant(value, np.int64)

    table = _running_sums(graph, info.x, (depth, side * side, height, width))
    first_bin = graph.op("Mul", graph.op("Cast", image, to=INTEGER), whole(side * side))
    planes = graph.op("Add", first_bin, whole(np.arange(side * side).reshape(side, side)))
    first_row = graph.op("Mul", planes, whole(height + 1))

    def above(row: str) -> str:
        """The sum between the bin's columns, from the map's top down to this row."""
        start = graph.op("Mul", graph.op("Add", first_row, row), whole(width + 1))
        before, through = (graph.op("Gather", table, graph.op("Add", start, c)) for c in columns)
        return graph.op("Sub", through, before)

    sums = graph.op("Cast", graph.op("Sub", above(rows[1]), above(rows[0])), to=FLOAT)
    areas = graph.op("Mul", *(graph.op("Sub", stop, start) for start, stop in (rows, columns)))
    areas = graph.op("Max", graph.op("Cast", areas, to=FLOAT), 1)
    means = graph.op("Div", sums, graph.pad_axes(areas, 3, 4))
    return graph.op("Transpose", means, perm=[0, 3, 1, 2])


def _running_sums(graph: Graph, x: str, shape: tuple[int, int, int, int]) -> str:
    """A row of channels for each image, bin, and corner between pixels. In double precision,
    because a bin's sum is a small difference of large ones.
    """
    table = graph.op("Reshape", x, graph.integers(-1, *shape))
    table = graph.op("Transpose", table, perm=[0, 2, 3, 4, 1])
    table = graph.op("Pad", table, graph.integers(0, 0, 1, 1, 0, *[0] * 5))
    table = graph.op("Cast", table, to=onnx.TensorProto.DOUBLE)
    for axis in (2, 3):
        table = graph.op("CumSum", table, graph.constant(axis, np.int64))
    return graph.op("Reshape", table, graph.integers(-1, shape[0]))


def _bins(
    graph: Graph, options: Any, start: str, end: str, grid: tuple[int, int], size: int
) -> list[str]:
    """The bins' starts and stops along one axis, as `PSROIPooling.find_bins` has them."""

    def rounded(x: str) -> str:
        magnitude = graph.op("Floor", graph.op("Add", graph.op("Abs", x), 0.5))
        return graph.op("Mul", graph.op("Sign", x), magnitude)

    start = graph.affine(rounded(start), options.spatial_scale)
    end = graph.affine(graph.op("Add", rounded(end), 1), options.spatial_scale)
    extent = graph.op("Max", graph.op("Sub", end, start), LEAST_EXTENT)
    step = graph.op("Div", extent, options.group_size)
    numbers = np.arange(options.group_size).reshape(grid)
    ends = []
    for rounding, edges in (("Floor", numbers), ("Ceil", numbers + 1)):
        edge = graph.op(rounding, graph.op("Add", graph.op("Mul", edges, step), start))
        ends.append(graph.op("Cast", graph.op("Clip", edge, 0, size), to=INTEGER))
    return ends
